# Table 6: neither the attention nor the joint loss.
_base_ = "pdn_mobilenetv3_fashion-clothing_attention-only.py"

model = dict(backbone=dict(attend=()))
