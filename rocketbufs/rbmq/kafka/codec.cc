#include "rbmq/kafka/codec.h"

namespace rbmq::internal::kafka {

void* Arena::allocate(std::size_t bytes) {
  bytes_ += bytes;
  return memory_.allocate(std::max<std::size_t>(bytes, 1), alignof(std::uint64_t));
}

Text Arena::copy(Text text) {
  auto* const bytes = static_cast<std::byte*>(allocate(text.size()));
  return text_of({bytes, rocketnet::internal::put_bytes(bytes, bytes_of(text))});
}

Bytes Codec::take(std::size_t count) {
  failed_ |= count > input_.size();
  if (failed_) return {};
  return std::exchange(input_, input_.subspan(count)).first(count);
}

std::uint32_t Codec::transfer_varint(std::uint32_t value) {
  if (output_ != nullptr) {
    write_varint(output_->extend(varint_bytes(value)), value);
    return value;
  }
  const std::byte* at = input_.data();
  std::uint64_t read = 0;
  failed_ |= !read_varint(at, at + input_.size(), read) || read > UINT32_MAX;
  input_ = input_.subspan(static_cast<std::size_t>(at - input_.data()));
  return failed_ ? 0 : static_cast<std::uint32_t>(read);
}

template <class Fixed>
std::int64_t Codec::transfer_length(std::int64_t length) {
  if (is_flexible_) {
    length = std::int64_t{transfer_varint(static_cast<std::uint32_t>(length + 1))} - 1;
  } else {
    auto fixed = static_cast<Fixed>(length);
    transfer(fixed);
    length = fixed;
  }
  failed_ |= length < -1 || length > std::numeric_limits<Fixed>::max();
  return failed_ ? -1 : length;
}

std::int64_t Codec::transfer_count(std::int64_t count) {
  count = transfer_length<std::int32_t>(count);
  if (output_ != nullptr || count < 0) return count;
  // Every item takes a byte at least, so a count that lies costs no more than one that is true.
  const auto items = static_cast<std::size_t>(count);
  failed_ |= items > input_.size() || items > items_left_;
  if (failed_) return 0;
  items_left_ -= items;
  return count;
}

Bytes Codec::transfer_run(Bytes bytes, std::int64_t length) {
  if (length <= 0) return {};
  const auto count = static_cast<std::size_t>(length);
  if (output_ == nullptr) return take(count);
  failed_ |= output_->size() + count > kMaxWrittenBytes;
  if (!failed_) output_->append(bytes.first(count));
  return bytes;
}

void Codec::transfer(bool& flag) {
  auto number = static_cast<std::int8_t>(flag);
  transfer(number);
  flag = number != 0;
}

void Codec::transfer(Code& code) {
  auto number = static_cast<std::int16_t>(code);
  transfer(number);
  code = static_cast<Code>(number);
}

void Codec::transfer(Uuid& id) { (*this)(id.high)(id.low); }

void Codec::transfer(NullableText& text) {
  // Only an error's message can be too long, and its start is enough.
  const Bytes bytes = bytes_of(text.value_or(Text()).substr(0, INT16_MAX));
  const std::int64_t length = transfer_length<std::int16_t>(text ? std::ssize(bytes) : -1);
  const Text run = text_of(transfer_run(bytes, length));
  if (output_ == nullptr) text = length < 0 ? NullableText() : run;
}

void Codec::transfer(Text& text) {
  NullableText nullable = text;
  transfer(nullable);
  failed_ |= !nullable;
  text = nullable.value_or(Text());
}

// Some clients send null for an empty assignment.
void Codec::transfer(Bytes& bytes) {
  bytes = transfer_run(bytes, transfer_length<std::int32_t>(std::ssize(bytes)));
}

void Codec::transfer(Records& records) {
  if (records.gap_bytes == 0) return transfer(records.bytes);
  (void)transfer_length<std::int32_t>(static_cast<std::int64_t>(records.gap_bytes));
  gaps_->push_back({output_->size(), records.gap_bytes});
}

void Codec::transfer_tags() {
  Uuid* const id = std::exchange(tagged_, nullptr);
  if (!is_flexible_) return;
  for (std::uint32_t left = transfer_varint(id != nullptr ? 1 : 0); left > 0 && !failed_; --left) {
    const std::uint32_t tag = transfer_varint(0);
    const std::uint32_t bytes = transfer_varint(sizeof(Uuid));
    if (id != nullptr && tag == 0 && bytes == sizeof(Uuid)) {
      transfer(*id);
    } else {
      (void)take(bytes);
    }
  }
}

}  // namespace rbmq::internal::kafka
