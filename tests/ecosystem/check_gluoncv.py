"""gluoncv's SSD and YOLOv3: inference, a training step, and export."""

import numpy
import pytest

MODELS = {"ssd_300_mobilenet0.25_custom": 300, "yolo3_mobilenet0.25_custom": 128}
BOXES, CLASSES = [[[10, 20, 90, 100], [40, 30, 120, 80]]], [[[0], [1]]]


def build(mx, fill, name):
    import gluoncv

    # With batch statistics over YOLO's 4x4 maps, MXNet's own two CPU paths differ by nearly 1% in the
    # gradients.
    options = {"norm_kwargs": {"use_global_stats": True}} if name.startswith("yolo") else {}
    net = gluoncv.model_zoo.get_model(name, classes=["cat", "dog"], pretrained_base=False, **options)
    net.initialize()
    image = mx.nd.array(numpy.random.RandomState(0).uniform(-1, 1, (1, 3, MODELS[name], MODELS[name])))
    net.hybridize(static_alloc=True)
    net(image)
    fill(net, by_name=True)
    return net, image


@pytest.mark.parametrize("name", MODELS)
def test_inference_and_export(mx, fill, same_as_mxnet, name, tmp_path):
    net, image = build(mx, fill, name)
    detections = net(image)
    same_as_mxnet(detections[1][:, :20])
    net.export(str(tmp_path / "net"))
    loaded = mx.gluon.SymbolBlock.imports(
        str(tmp_path / "net-symbol.json"), "data", str(tmp_path / "net-0000.params")
    )
    numpy.testing.assert_allclose(loaded(image)[1].asnumpy(), detections[1].asnumpy(), atol=1e-4)


def ssd_loss(mx, net, image):
    from gluoncv.loss import SSDMultiBoxLoss
    from gluoncv.model_zoo.ssd.target import SSDTargetGenerator

    classes, boxes, anchors = net(image)
    with mx.autograd.pause():
        generate = SSDTargetGenerator(negative_mining_ratio=-1)
        class_targets, box_targets, _ = generate(anchors, None, mx.nd.array(BOXES), mx.nd.array(CLASSES))
    return SSDMultiBoxLoss()(classes, boxes, class_targets, box_targets)[0][0]


def yolo_loss(mx, net, image):
    from gluoncv.model_zoo.yolo.yolo_target import YOLOV3PrefetchTargetGenerator

    with mx.autograd.pause(train_mode=True):
        net.hybridize(False)
        _, anchors, offsets, maps, *_ = net(image)
        net.hybridize(static_alloc=True)
        boxes = mx.nd.array(BOXES)
        targets = YOLOV3PrefetchTargetGenerator(2)(
            image, maps, anchors, offsets, boxes, mx.nd.array(CLASSES), None
        )
    return sum(net(image, boxes, *targets))


@pytest.mark.parametrize(("name", "loss_of"), zip(MODELS, [ssd_loss, yolo_loss]), ids=list(MODELS))
def test_a_training_step(mx, fill, same_as_mxnet, name, loss_of):
    net, image = build(mx, fill, name)
    net.hybridize(static_alloc=True)  # MXNet would keep the trace that it made for inference.
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1e-4})
    with mx.autograd.record():
        loss = loss_of(mx, net, image)
    loss.backward()
    trainer.step(1)
    trained = [x for _, x in sorted(net.collect_params().items()) if x.grad_req != "null"]
    sizes = [[numpy.linalg.norm(array.asnumpy()) for array in (x.grad(), x.data())] for x in trained]
    same_as_mxnet(loss, *numpy.transpose(sizes))


def doubled(x):
    return x * 2


def test_its_loader_with_workers(mx):
    from gluoncv.data.dataloader import RandomTransformDataLoader

    data = mx.gluon.data.SimpleDataset([numpy.float32([i]) for i in range(6)])
    batches = RandomTransformDataLoader([doubled], data, batch_size=2, num_workers=2)
    assert [batch.asnumpy().ravel().tolist() for batch in batches] == [[0, 2], [4, 6], [8, 10]]
