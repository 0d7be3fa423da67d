# Equation 8 as printed.
_base_ = "../pdn_mobilenetv3_fashion-clothing.py"

model = dict(backbone=dict(form="printed"))
