"""Stock backbones whose levels have 8, 16, 32 and 64 channels."""

WIDTHS = (8, 16, 32, 64)
SWIN = dict(type="SwinTransformer", embed_dims=8, depths=(1, 1, 1, 1), num_heads=(1, 1, 2, 2), window_size=4)
MIT = dict(type="MixVisionTransformer", embed_dims=8, num_layers=[1, 1, 1, 1], num_heads=[1, 2, 4, 8])
HRNET = dict(
    type="HRNet",
    extra={
        f"stage{n}": dict(num_modules=1, num_branches=n, block="BASIC", num_blocks=(1,) * n, num_channels=WIDTHS[:n])
        for n in (1, 2, 3, 4)
    },
)
