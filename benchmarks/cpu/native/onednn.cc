// Products and convolutions as oneDNN primitives with prepacked weights. The
// method names the activations' layout inside the primitive; converting from
// and to NCHW is part of the time.
#include <dnnl.hpp>
#include <string_view>

#include "problem.h"

using namespace dnnl;
using Tag = memory::format_tag;
using Type = memory::data_type;

Kernel* prepare(const Problem* problem, const char* name) {
  static engine cpu(engine::kind::cpu, 0);
  static stream queue(cpu);
  const Problem p = *problem;
  const std::string_view method = name;
  const bool conv = p.kernel > 0;
  if (!conv && method != "plain") return nullptr;

  const long out = conv ? (p.side - 1) / p.stride + 1 : 0, pad = p.kernel / 2;
  const Type type = p.quantized ? Type::u8 : Type::f32,
             w_type = p.quantized ? Type::s8 : Type::f32;
  auto dense = [](memory::dims dims, Type type, void* data = nullptr) {
    const Tag tags[] = {Tag::a, Tag::ab, Tag::abc, Tag::abcd, Tag::abcde};
    return memory({dims, type, tags[dims.size() - 1]}, cpu, data);
  };
  auto matrix = [&](long rows, long columns) {
    return p.batch > 1 ? memory::dims{p.batch, rows, columns}
                       : memory::dims{rows, columns};
  };
  memory::dims filter{p.n, conv ? p.k / p.groups : 0, p.kernel, p.kernel};
  if (p.groups > 1)
    filter[0] /= p.groups, filter.insert(filter.begin(), p.groups);
  memory x = dense(
      conv ? memory::dims{p.batch, p.k, p.side, p.side} : matrix(p.m, p.k),
      type);
  memory y = dense(
      conv ? memory::dims{p.batch, p.n, out, out} : matrix(p.m, p.n), type);
  memory w = dense(conv ? filter : matrix(p.k, p.n), w_type, p.weights);

  std::unordered_map<int, memory> args;
  primitive_attr attr;
  memory::desc bias;
  if (p.bias) {
    args[DNNL_ARG_BIAS] = dense(conv ? memory::dims{p.n} : memory::dims{1, p.n},
                                Type::f32, p.bias);
    bias = args[DNNL_ARG_BIAS].get_desc();
  }
  if (post_ops ops; p.relu)
    ops.append_eltwise(algorithm::eltwise_relu, 0, 0), attr.set_post_ops(ops);
  if (p.quantized) {
    attr.set_scales_mask(DNNL_ARG_SRC, 0);
    args[DNNL_ARG_ATTR_SCALES | DNNL_ARG_SRC] =
        dense({1}, Type::f32, new float(p.scale));
  }
  for (auto [arg, zero] :
       {std::pair{DNNL_ARG_SRC, p.x_zero}, {DNNL_ARG_DST, p.y_zero}}) {
    if (!zero) continue;
    attr.set_zero_points_mask(arg, 0);
    args[DNNL_ARG_ATTR_ZERO_POINTS | arg] =
        dense({1}, Type::s32, new int(zero));
  }

  auto as = [](const memory& m, Tag tag) {
    const auto desc = m.get_desc();
    return tag == Tag::undef
               ? desc
               : memory::desc(desc.get_dims(), desc.get_data_type(), tag);
  };
  const Tag layout = method == "blocked" ? Tag::any
                     : method == "nhwc"  ? Tag::nhwc
                                         : Tag::undef;
  const auto packed = as(w, p.weights ? Tag::any : Tag::undef);
  primitive_desc plan;
  if (conv) {
    plan = convolution_forward::primitive_desc(
        cpu, prop_kind::forward_inference, algorithm::convolution_auto,
        as(x, layout), packed, bias, as(y, layout), {p.stride, p.stride},
        {pad, pad}, {pad, pad}, attr, /*allow_empty=*/true);
  } else {
    plan = matmul::primitive_desc(cpu, x.get_desc(), packed, bias, y.get_desc(),
                                  attr, /*allow_empty=*/true);
  }
  if (!plan || std::string_view(plan.impl_info_str()).substr(0, 3) == "ref")
    return nullptr;

  auto inner = [](memory& outer, memory::desc desc) {
    return outer.get_desc() == desc ? outer : memory(desc, cpu);
  };
  memory src = args[DNNL_ARG_SRC] = inner(x, plan.src_desc(0));
  memory dst = args[DNNL_ARG_DST] = inner(y, plan.dst_desc(0));
  memory weights = args[DNNL_ARG_WEIGHTS] = inner(w, plan.weights_desc(0));
  if (weights != w) reorder(w, weights).execute(queue, w, weights);
  reorder before = src != x ? reorder(x, src) : reorder(),
          after = dst != y ? reorder(dst, y) : reorder();
  return new Kernel([=, op = primitive(plan)](void* const* buffers) mutable {
    x.set_data_handle(buffers[0]);
    if (!p.weights) w.set_data_handle(buffers[1]);
    y.set_data_handle(buffers[p.weights ? 1 : 2]);
    if (before) before.execute(queue, x, src);
    op.execute(queue, args);
    if (after) after.execute(queue, dst, y);
    queue.wait();
  });
}
