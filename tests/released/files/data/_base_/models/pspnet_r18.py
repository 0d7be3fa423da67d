_base_ = "dilated_r18.py"

model = dict(decode_head=dict(type="PSPHead", pool_scales=(1, 2, 3, 6)))
