# PDN's section 3.2.1.
_base_ = "pdn.py"

train_cfg = dict(max_epochs=40)
optim_wrapper = dict(optimizer=dict(lr=1e-4))
