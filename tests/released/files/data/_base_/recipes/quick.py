# A short run on full-length photos.
_base_ = "steps.py"

input_size = (384, 256)
data_preprocessor = dict(type="ParsingDataPreProcessor", size=input_size)
train_loading = dict(
    dataset=dict(
        pipeline=[
            dict(type="LoadWithRandomWarp", size=input_size, scale=(0.85, 1.25)),
            dict(type="PackParsingInputs"),
        ]
    )
)
