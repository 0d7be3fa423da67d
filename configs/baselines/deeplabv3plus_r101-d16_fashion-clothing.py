_base_ = [
    "../_base_/models/deeplabv3plus_r101-d16.py",
    "../_base_/recipes/ecl.py",
    "../_base_/datasets/fashion-clothing.py",
]
__import__("mmseg_humanparse").join_bases(_base_)
