"""A client of `tt-policy serve` that sends the bytes of NVIDIA's, and a server for it on a thread."""

import io
import threading
from contextlib import closing, contextmanager

import msgpack
import numpy as np
import zmq

from tt_policy_nodes.policy import open_checkpoint
from tt_policy_nodes.serving.modalities import modality_configs
from tt_policy_nodes.serving.model import ServedModel
from tt_policy_nodes.serving.server import PolicyServer, listening

LANGUAGE = "annotation.human.task_description"


class RefusedError(Exception):
    pass


def as_npy(array):
    np.save(file := io.BytesIO(), array, allow_pickle=False)
    return {"__ndarray_class__": True, "as_npy": file.getvalue()}


def as_raw(array):
    data = array.data if array.flags.c_contiguous else array.tobytes()
    return {b"nd": True, b"type": array.dtype.str, b"kind": b"", b"shape": array.shape, b"data": data}


def packed(request, form):
    return msgpack.packb(request, default=form)


def unpacked(message, form):
    """As NVIDIA's older clients do, it reads only the form that it writes."""

    def array(fields):
        if form is as_npy and "as_npy" in fields:
            return np.load(io.BytesIO(fields["as_npy"]))
        if form is as_raw and b"nd" in fields:
            return np.frombuffer(fields[b"data"], fields[b"type"]).reshape(fields[b"shape"])
        return fields

    return msgpack.unpackb(message, object_hook=array)


def nested(video, state, texts, language=LANGUAGE):
    return {"video": video, "state": state, "language": {language: [[text] for text in texts]}}


def flat(video, state, texts, language=LANGUAGE):
    arrays = {f"{kind}.{name}": it for kind, part in (("video", video), ("state", state)) for name, it in part.items()}
    return {**arrays, language: texts}


def batched(arrays):
    return {name: values[None] for name, values in arrays.items()}


class Client:
    def __init__(self, address, form=as_raw, token=None):
        self.form, self.token, self.socket = form, token, zmq.Context.instance().socket(zmq.REQ)
        self.socket.rcvtimeo, self.socket.linger = 120_000, 0
        self.socket.connect(address)

    def close(self):
        self.socket.close()

    def exchange(self, *frames):
        self.socket.send_multipart(frames)
        reply = unpacked(self.socket.recv(), self.form)
        if "error" in reply:
            raise RefusedError(reply["error"])
        return reply

    def call(self, endpoint, data=None):
        request = {"endpoint": endpoint, "data": data, "api_token": self.token}
        return self.exchange(packed({key: value for key, value in request.items() if value is not None}, self.form))

    def act(self, observation, **options):
        actions, info = self.call("get_action", {"observation": observation, "options": options or None})
        assert info == {}
        return actions


def loaded(folder, device, tag=None, sizes=(), robot=None, seed=None, **settings):
    """A started model, and its modality configs."""
    checkpoint = open_checkpoint(folder)
    embodiment = checkpoint.embodiment(tag, settings.get("data_config"))
    model = ServedModel(checkpoint, embodiment, dict(sizes), settings, robot, seed)
    model.start(device)
    recorded = checkpoint.recorded_modalities(embodiment.tag)
    return model, modality_configs(model.embodiment, recorded, checkpoint.version == "N1.5")


@contextmanager
def serving(model, modalities, **settings):
    """Gives a client."""
    stop, server = threading.Event(), PolicyServer(model, modalities, **settings)
    with listening("127.0.0.1", 0) as listener, closing(Client(listener.last_endpoint.decode())) as client:
        thread = threading.Thread(target=server.serve, args=(listener, stop))
        thread.start()
        try:
            yield client
        finally:
            stop.set()
            thread.join()
