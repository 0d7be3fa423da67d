# Table 5, B.
_base_ = "ecl_r101_lip_b-t.py"

model = dict(decode_head=dict(num_layers=0))
