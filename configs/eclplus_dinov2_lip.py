# Not yet trained.
_base_ = ["_base_/models/eclplus_dinov2_gpu.py", "_base_/recipes/eclplus_gpu.py", "_base_/datasets/lip.py"]
__import__("mmseg_humanparse").join_bases(_base_)
