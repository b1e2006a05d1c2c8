"""GluonTS: DeepAR trains, predicts and reloads."""

import numpy


def test_deepar_trains_predicts_and_reloads(mx, tmp_path):
    from gluonts.dataset.common import ListDataset
    from gluonts.model.predictor import Predictor
    from gluonts.mx import DeepAREstimator, Trainer

    mx.random.seed(0)
    numpy.random.seed(0)
    data = ListDataset([{"start": "2020-01-01", "target": 10 + numpy.sin(numpy.arange(80.0))}] * 2, freq="D")
    trainer = Trainer(epochs=2, num_batches_per_epoch=25, learning_rate=0.02, hybridize=True)
    estimator = DeepAREstimator("D", 4, trainer, num_cells=8, num_layers=1, batch_size=8, lags_seq=[1, 2])
    predictor = estimator.train(data)

    def forecast(model):
        mx.random.seed(1)
        return next(iter(model.predict(data))).samples

    samples = forecast(predictor)
    assert samples.shape == (100, 4)
    assert abs(numpy.median(samples) - 10) < 2
    predictor.serialize(tmp_path)
    numpy.testing.assert_allclose(forecast(Predictor.deserialize(tmp_path)), samples, rtol=1e-3)

    (tmp_path / "symbol").mkdir()
    predictor.as_symbol_block_predictor(dataset=data).serialize(tmp_path / "symbol")
    assert abs(numpy.median(forecast(Predictor.deserialize(tmp_path / "symbol"))) - 10) < 2
