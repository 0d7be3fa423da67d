# The backbone of MMSeg's "r101-d8" models.
_base_ = "resnet101.py"

model = dict(
    backbone=dict(strides=(1, 2, 1, 1), dilations=(1, 1, 2, 4), contract_dilation=True),
    decode_head=dict(
        in_channels=2048,
        in_index=3,
        channels=512,
        norm_cfg=_base_.norm_cfg,
        loss_decode=dict(type="ParsingCrossEntropy"),
    ),
)
