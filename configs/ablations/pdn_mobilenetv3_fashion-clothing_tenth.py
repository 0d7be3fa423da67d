# A tenth of the training photos, where a prior should matter most, with a dictionary built from those alone.
_base_ = "../pdn_mobilenetv3_fashion-clothing.py"

train_dataloader = dict(dataset=dict(subset=68))
model = dict(backbone=dict(dictionary="work_dirs/dictionaries/mobilenetv3_fashion-clothing_tenth.safetensors"))
train_cfg = dict(max_iters=200, val_interval=200)
priori = dict(epochs=3)
