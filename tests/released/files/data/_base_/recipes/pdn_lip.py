# PDN's section 3.3.1.
_base_ = "pdn_modanet.py"

train_cfg = dict(max_epochs=35)
priori = dict(epochs=35)
