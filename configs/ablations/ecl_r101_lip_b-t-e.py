# Table 5, B + T + E.
_base_ = "ecl_r101_lip_b-t-e-d.py"

model = dict(neck=None, decode_head=dict(head=dict(in_index=(0, 3))))
