# Table 5, B + T.
_base_ = "ecl_r101_lip_b-t-d.py"

model = dict(neck=None, decode_head=dict(in_index=(0, 3)))
