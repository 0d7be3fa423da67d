# The paper's PDN-3K: a fixed tenth of the training photos, with its own dictionary.
_base_ = "pdn_r101_lip.py"

train_dataloader = dict(dataset=dict(subset=3046))
model = dict(backbone=dict(dictionary="work_dirs/dictionaries/r101_lip-3k.safetensors"))
train_cfg = dict(max_epochs=22)
