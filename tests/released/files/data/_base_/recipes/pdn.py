# PDN's section 3.1.1, for CFPD and UTFPR-SBD3. The paper names no augmentation, so there are only flips.
_base_ = "../runtime.py"

input_size = (600, 400)
data_preprocessor = dict(type="ParsingDataPreProcessor", size=input_size)
train_loading = dict(
    batch_size=16,
    sampler=dict(type="DefaultSampler", shuffle=True),
    batch_sampler=dict(type="WholeBatchSampler"),
    dataset=dict(
        pipeline=[
            dict(type="LoadWithRandomWarp", size=input_size),
            dict(type="PackParsingInputs"),
        ]
    ),
)
auto_scale_lr = dict(base_batch_size=16)

train_cfg = dict(by_epoch=True, max_epochs=20, val_interval=2)
optim_wrapper = dict(optimizer=dict(type="Adam", lr=1e-5))
priori = dict(epochs=20, lr=1e-5, lr_step=5)  # the classifier of `humanparse dictionary`
