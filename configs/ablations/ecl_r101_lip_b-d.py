# Table 5, B + D.
_base_ = "ecl_r101_lip_b-t-d.py"

model = dict(decode_head=dict(num_layers=0))
