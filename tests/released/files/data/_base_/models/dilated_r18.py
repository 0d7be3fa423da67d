# The widths of MMSeg's "r18-d8" models, on timm's ImageNet weights like our small models.
_base_ = "dilated_r101.py"

model = dict(
    backbone=dict(
        _delete_=True, type="TimmFeatures", model_name="resnet18.a1_in1k", out_indices=(1, 2, 3, 4), output_stride=8
    ),
    decode_head=dict(in_channels=512, channels=128),
    auxiliary_head=dict(in_channels=256, channels=64),
)
