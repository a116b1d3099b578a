"""Writes model.onnx and next.onnx: one small BERT layer, with two sets of random weights."""

from pathlib import Path

import numpy as np
import onnx

# As exporters write it, with arithmetic on the run-time shape.
GRAPH = """
<ir_version: 8, opset_import: ["" : 20]>
bert (int64[batch_size, sequence_length] input_ids,
      int64[batch_size, sequence_length] attention_mask,
      int64[batch_size, sequence_length] token_type_ids)
  => (float[batch_size, sequence_length, 16] last_hidden_state)
  <int64 zero = {0}, int64 one = {1}, int64[2] heads = {2, 8}, int64[1] width = {16},
   int64[2] middle = {1, 2}, float unit = {1}, float lowest = {-3.4e38}, float scale = {0.35}> {
  shape = Shape(input_ids)
  length = Gather(shape, one)
  positions = Range(zero, length, one)
  split = Concat <axis = 0> (shape, heads)
  joined = Concat <axis = 0> (shape, width)
  word = Gather(words, input_ids)
  place = Gather(places, positions)
  kind = Gather(kinds, token_type_ids)
  x = Sum(word, place, kind)
  wide = Unsqueeze(attention_mask, middle)
  kept = Cast <to = 1> (wide)
  dropped = Sub(unit, kept)
  bias = Mul(dropped, lowest)
  q0 = MatMul(x, query)
  q1 = Reshape(q0, split)
  q = Transpose <perm = [0, 2, 1, 3]> (q1)
  k0 = MatMul(x, key)
  k1 = Reshape(k0, split)
  k = Transpose <perm = [0, 2, 3, 1]> (k1)
  v0 = MatMul(x, value)
  v1 = Reshape(v0, split)
  v = Transpose <perm = [0, 2, 1, 3]> (v1)
  products = MatMul(q, k)
  scaled = Mul(products, scale)
  scores = Add(scaled, bias)
  attention = Softmax(scores)
  c0 = MatMul(attention, v)
  c1 = Transpose <perm = [0, 2, 1, 3]> (c0)
  context = Reshape(c1, joined)
  h0 = MatMul(context, up)
  h1 = Gelu(h0)
  h2 = MatMul(h1, down)
  h = Add(h2, x)
  last_hidden_state = LayerNormalization(h, gamma, beta)
}
"""
SHAPES = dict(
    words=[64, 16],
    places=[256, 16],
    kinds=[2, 16],
    query=[16, 16],
    key=[16, 16],
    value=[16, 16],
    up=[16, 32],
    down=[32, 16],
    gamma=[16],
    beta=[16],
)

for seed, file in enumerate(["model.onnx", "next.onnx"]):
    model, random = onnx.parser.parse_model(GRAPH), np.random.default_rng(seed)
    for name, shape in SHAPES.items():
        values = random.normal(0, 0.3, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, Path(__file__).with_name(file))
