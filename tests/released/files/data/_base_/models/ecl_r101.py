_base_ = "resnet101.py"

model = dict(
    backbone=dict(strides=(1, 2, 2, 1), dilations=(1, 1, 1, 2)),
    # The refined stage 1 becomes level 4, and the edge branch reads the unrefined level 0.
    neck=dict(type="DFENeck", in_channels=256, append=True),
    decode_head=dict(
        type="EdgeAwareHead",
        in_channels=(256, 512, 1024),
        norm_cfg=_base_.norm_cfg,
        head=dict(type="GTMHead", in_channels=(256, 2048), in_index=(4, 3)),
    ),
)
