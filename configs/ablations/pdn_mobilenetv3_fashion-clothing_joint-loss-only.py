# Table 6: the joint loss without the attention.
_base_ = "../pdn_mobilenetv3_fashion-clothing.py"

model = dict(backbone=dict(attend=()))
