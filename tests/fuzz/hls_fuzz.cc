// What an encoder, a node or a player sends is either refused or understood, and a playlist that
// has been rewritten once is rewritten to itself.

#include "../../rocketbufs/streams/hls/master_playlist.h"
#include "../../rocketbufs/streams/hls/paths.h"
#include "../../rocketbufs/streams/hls/playlist.h"
#include "../../rocketbufs/streams/hls/range.h"
#include "../../rocketbufs/streams/hls/stream_index.h"
#include "../../rocketbufs/streams/hls/uri.h"
#include "base/check.h"

namespace {

using namespace rs::internal;

std::string written(const Playlist& playlist) {
  std::vector<const PlaylistEntry*> entries;
  entries.reserve(playlist.entries.size());
  for (const PlaylistEntry& entry : playlist.entries) entries.push_back(&entry);
  return write_playlist(playlist.header, entries);
}

void check_playlists(const std::string& text) {
  if (const auto playlist = parse_playlist(text)) {
    const auto again = parse_playlist(written(*playlist));  // It may now pass a limit.
    ROCKET_CHECK(!again || again->entries.size() == playlist->entries.size());
    ROCKET_CHECK(!again || written(*again) == written(*playlist));
  }
  if (auto master = parse_master(text); master && is_master_playlist(text)) {
    for (MasterLine& line : *master) line.is_omitted = line.uri.size() % 2 == 1;
    const std::string rest = write_master(*master);
    ROCKET_CHECK(rest.empty() || rest.starts_with("#EXTM3U\n"));
  }
}

void check_names(const std::string& text) {
  const std::string requested = "/" + text;
  std::string storage;
  if (const auto path = split_path(requested, storage)) {
    ROCKET_CHECK(normalize_path(path->file, 0) == path->file);
    ROCKET_CHECK(path->stream != ".." &&
                 percent_encode(percent_decode(path->stream)) == path->stream);
  }
  const PlaylistLocation location{"cam", "a/index.m3u8", "ingest", "8081"};
  const ResolvedUri reference = resolve(location, text);
  ROCKET_CHECK(host_of(reference.public_uri) != "ingest");
  for (const std::string& file : reference.files) {
    if (!reference.is_inside) break;
    ROCKET_CHECK(resolve(location, relative_uri(location.file, file)).files == reference.files);
  }
  (void)with_public_urls(location, text);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string text(reinterpret_cast<const char*>(data), size);
  check_playlists("#EXTM3U\n" + text);
  check_names(text);
  if (const auto index = StreamIndex::parse(text)) {
    for (const IndexedFile& file : index->files())
      ROCKET_CHECK(index->find(file.serial) != nullptr);
  }
  const ByteRange range = parse_range("bytes=" + text, 1000);
  ROCKET_CHECK(range.offset <= 1000 && range.bytes <= 1000 - range.offset);
  return 0;
}
