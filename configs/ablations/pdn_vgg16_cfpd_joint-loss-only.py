# Table 6: the joint loss without the attention.
_base_ = "../pdn_vgg16_cfpd.py"

model = dict(backbone=dict(attend=()))
