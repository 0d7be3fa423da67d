# At ECL's output stride, 16, where MMSeg's usual one is 8.
_base_ = "pspnet_r101.py"

model = dict(backbone=dict(strides=(1, 2, 2, 1), dilations=(1, 1, 1, 2), contract_dilation=False))
