# Table 6, B + T + SA.
_base_ = "ecl_r101_lip_b-t-d.py"

model = dict(neck=dict(channel_attention=False))
