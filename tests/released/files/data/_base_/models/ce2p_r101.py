# ECL's classes with no encoder layer, no neck and no auxiliary head.
_base_ = "ecl_r101.py"

model = dict(
    neck=None,
    decode_head=dict(
        act_cfg=dict(type="LeakyReLU", negative_slope=0.01),
        align_corners=True,
        head=dict(in_index=(0, 3), num_layers=0, reduction_kernel=3),
    ),
    auxiliary_head=None,
)
