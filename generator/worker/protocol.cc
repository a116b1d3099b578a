#include "generator/worker/protocol.h"

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "generator/worker/harness.h"

namespace kiln {

static_assert(std::endian::native == std::endian::little);

Message& Message::Put(int64_t integer) {
  fields_.append(reinterpret_cast<const char*>(&integer), sizeof integer);
  return *this;
}

Message& Message::Put(std::string_view text) {
  Put(std::ssize(text)).fields_ += text;
  return *this;
}

Message& Message::Put(const CallData& data) {
  Put(data.gpu ? 1 : 0).Put(std::ssize(data.buffers));
  for (const auto& [role, element_bytes, bytes] : data.buffers) {
    Put(static_cast<int64_t>(role)).Put(element_bytes).Put(bytes);
  }
  Put(std::ssize(data.sizes));
  for (const int64_t size : data.sizes) Put(size);
  return *this;
}

Message& Message::Put(const Outcome& outcome) {
  return Put(outcome.code)
      .Put(outcome.fault)
      .Put(std::bit_cast<int64_t>(outcome.seconds));
}

int64_t Message::TakeInteger() {
  int64_t integer = 0;
  taken_ +=
      fields_.copy(reinterpret_cast<char*>(&integer), sizeof integer, taken_);
  return integer;
}

std::string Message::TakeString() {
  const int64_t length = TakeInteger();
  std::string text = fields_.substr(taken_, length);
  taken_ += text.size();
  return text;
}

CallData Message::TakeCallData() {
  CallData data;
  data.gpu = TakeInteger() != 0;
  data.buffers.resize(TakeInteger());
  for (CallData::Buffer& buffer : data.buffers) {
    buffer = {static_cast<CallData::Role>(TakeInteger()), TakeInteger(),
              TakeString()};
  }
  data.sizes.resize(TakeInteger());
  for (int64_t& size : data.sizes) size = TakeInteger();
  return data;
}

Outcome Message::TakeOutcome() {
  return {static_cast<int>(TakeInteger()), TakeString(),
          std::bit_cast<double>(TakeInteger())};
}

std::string Message::Framed() const {
  return std::move(Message().Put(fields_).fields_);
}

}  // namespace kiln
