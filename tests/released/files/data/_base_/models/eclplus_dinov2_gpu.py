# The starter's network for a 512x384 input and a large dataset: more patches, wider heads, and nothing frozen.
_base_ = "eclplus_dinov2.py"

model = dict(
    backbone=dict(
        detail=dict(frozen_layers=None),
        context=dict(img_size=(448, 336), frozen_layers=None),
        patches=576,
    ),
    decode_head=dict(heads=dict(detail=dict(channels=64), context=dict(channels=256))),
)
