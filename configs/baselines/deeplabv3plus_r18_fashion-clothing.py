_base_ = [
    "../_base_/models/deeplabv3plus_r18.py",
    "../_base_/recipes/quick_dilated.py",
    "../_base_/datasets/fashion-clothing.py",
]
__import__("mmseg_humanparse").join_bases(_base_)

train_cfg = dict(max_iters=1220, val_interval=610)  # 20 minutes on one core
