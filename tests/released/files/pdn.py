_base_ = "ecl.py"

model = dict(
    backbone=dict(_delete_=True, type="PrioriAttentionBackbone", backbone=_base_.model.backbone, num_classes=12,
                  stages=["layer1", "layer2"], dictionary="dictionary.safetensors"),
    neck=None,
    decode_head=dict(_delete_=True, type="PDNHead", in_channels=(4, 8), strides=(4, 8), output_stride=4, channels=24,
                     norm_cfg=dict(type="BN"), num_classes=12, loss_decode=dict(type="JointLoss")),
)
priori = dict(epochs=1, lr=1e-3, images_per_class=2)
