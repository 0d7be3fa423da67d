# At ECL's output stride, 16, with the atrous rates that DeepLabV3+ has at that stride.
_base_ = "deeplabv3plus_r101.py"

model = dict(
    backbone=dict(strides=(1, 2, 2, 1), dilations=(1, 1, 1, 2), contract_dilation=False),
    decode_head=dict(dilations=(1, 6, 12, 18)),
)
