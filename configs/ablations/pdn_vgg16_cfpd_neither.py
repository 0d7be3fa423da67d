# Table 6: neither the attention nor the joint loss.
_base_ = "pdn_vgg16_cfpd_attention-only.py"

model = dict(backbone=dict(attend=()))
