#include "streams/hls/stream_index.h"

#include <algorithm>

#include "streams/hls/paths.h"
#include "streams/protocol.h"

namespace rs::internal {
namespace {

/// The header of one file in an index. Its name, its body and the serials that it needs follow.
struct FileHead {
  Serial serial;
  FileKind kind;
  std::uint8_t is_listed;
  std::uint8_t is_versioned;
  std::uint8_t unused;
  std::uint32_t name_bytes;
  std::uint32_t body_bytes;
  std::uint32_t need_count;
};
static_assert(sizeof(FileHead) == 24);

}  // namespace

std::uint64_t wall_clock_us() {
  const auto since_epoch = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::microseconds>(since_epoch).count();
}

void append_file(std::string& index, const IndexedFile& file) {
  const FileHead head{file.serial,
                      file.kind,
                      static_cast<std::uint8_t>(file.is_listed),
                      static_cast<std::uint8_t>(file.is_versioned),
                      0,
                      static_cast<std::uint32_t>(file.name.size()),
                      static_cast<std::uint32_t>(file.body.size()),
                      static_cast<std::uint32_t>(file.needs.size())};
  index.append(rocketnet::text_of(encode(head))).append(file.name).append(file.body);
  index.append(rocketnet::text_of(std::as_bytes(std::span(file.needs))));
}

std::shared_ptr<const StreamIndex> StreamIndex::parse(std::string bytes) {
  const auto index = std::make_shared<StreamIndex>();
  index->bytes_ = std::move(bytes);
  for (Bytes rest = rocketnet::bytes_of(index->bytes_); !rest.empty();) {
    const auto head = take<FileHead>(rest);
    if (!head || head->kind > FileKind::kIncomplete) return nullptr;
    const std::size_t text_bytes = std::size_t{head->name_bytes} + head->body_bytes;
    if (text_bytes + head->need_count * sizeof(Serial) > rest.size()) return nullptr;
    const std::string_view text = rocketnet::text_of(rest.first(text_bytes));
    IndexedFile file{head->kind,
                     head->serial,
                     text.substr(0, head->name_bytes),
                     text.substr(head->name_bytes),
                     {},
                     head->is_listed != 0,
                     head->is_versioned != 0};
    // A playlist's name must be canonical, since it goes into JSON unescaped.
    if (file.kind >= FileKind::kMedia && normalize_path(file.name, 0) != file.name) return nullptr;
    rest = rest.subspan(text_bytes);
    file.needs.resize(head->need_count);
    for (Serial& need : file.needs) need = take<Serial>(rest).value();
    index->files_.push_back(std::move(file));
  }
  std::ranges::sort(index->files_, {}, &IndexedFile::serial);
  for (const IndexedFile& file : index->files_) {
    if (file.kind >= FileKind::kMedia) index->playlists_.push_back(&file);
  }
  std::ranges::sort(index->playlists_, {}, &IndexedFile::name);
  return index;
}

const IndexedFile* StreamIndex::find(Serial serial) const {
  const auto found = std::ranges::lower_bound(files_, serial, {}, &IndexedFile::serial);
  return found != files_.end() && found->serial == serial ? &*found : nullptr;
}

const IndexedFile* StreamIndex::find_playlist(std::string_view name) const {
  const auto found = std::ranges::lower_bound(playlists_, name, {}, &IndexedFile::name);
  return found != playlists_.end() && (*found)->name == name ? *found : nullptr;
}

}  // namespace rs::internal
