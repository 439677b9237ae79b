#include "storage/folder.h"

#include <filesystem>

#include "rocketnet/log.h"
#include "storage/stream.h"

namespace rocketnet::storage {
namespace {

constexpr std::size_t kMaxDocumentBytes = 16 * kMiB;

std::string temporary_name(std::string_view name) {
  return std::string(name).append(kTemporarySuffix);
}

std::string without_final_slashes(std::string path) {
  while (path.size() > 1 && path.ends_with('/')) path.pop_back();
  return path;
}

Result<void> make_with_parents(FileSystem& file_system, const std::string& path) {
  std::string parent = std::filesystem::path(path).parent_path();
  if (parent.empty()) parent = ".";
  if (file_system.is_folder(path)) {
    // An earlier start may have died just after making it. Otherwise we may not even read the
    // parent.
    std::ignore = file_system.sync_folder(parent);
    return {};
  }
  if (parent != path) {
    if (Result<void> made = make_with_parents(file_system, parent); !made) return made;
  }
  return file_system.make_folder(path).and_then([&] { return file_system.sync_folder(parent); });
}

}  // namespace

Result<Folder> Folder::open(FileSystem& file_system, std::string path) {
  path = without_final_slashes(std::move(path));
  Result<std::unique_ptr<FolderLock>> lock = file_system.lock(path);
  if (!lock) return fail(lock.error());
  return Folder(file_system, std::move(path), std::move(*lock));
}

Result<Folder> Folder::create(FileSystem& file_system, std::string path) {
  path = without_final_slashes(std::move(path));
  return make_with_parents(file_system, path).and_then([&] { return open(file_system, path); });
}

Folder Folder::child(std::string_view name) const { return {*file_system_, path_of(name), lock_}; }

Result<Folder> Folder::make_child(std::string_view name) const {
  return file_system_->make_folder(path_of(name)).and_then([&] { return sync(); }).map([&] {
    return child(name);
  });
}

Result<void> Folder::remove_child(std::string_view name) const {
  const Folder doomed = child(name);
  if (!file_system_->is_folder(doomed.path())) return {};
  const Result<std::vector<std::string>> files = doomed.list();
  if (!files) return fail(files.error());
  for (const std::string& file : *files) {
    if (Result<void> removed = doomed.remove(file); !removed) return removed;
  }
  return remove(name).and_then([&] { return sync(); });
}

std::string Folder::path_of(std::string_view name) const {
  return std::string(path_).append(path_.ends_with('/') ? "" : "/").append(name);
}

Result<std::vector<std::string>> Folder::list() const { return file_system_->list(path_); }

Result<std::unique_ptr<File>> Folder::open_file(std::string_view name, OpenMode mode) const {
  return file_system_->open(path_of(name), mode);
}

Result<void> Folder::remove(std::string_view name) const {
  return file_system_->remove(path_of(name));
}

Result<void> Folder::sync() const { return file_system_->sync_folder(path_); }

Result<std::unique_ptr<File>> Folder::create_temporary(std::string_view name) const {
  return open_file(temporary_name(name), OpenMode::kCreate);
}

Result<void> Folder::publish(std::string_view name, File& file) const {
  return file.sync()
      .and_then([&] { return file_system_->rename(path_of(temporary_name(name)), path_of(name)); })
      .and_then([&] { return sync(); });
}

void Folder::discard_temporary(std::string_view name) const {
  std::ignore = remove(temporary_name(name));
}

Result<void> Folder::write_document(std::string_view name, Content content,
                                    std::string_view text) const {
  if (text.size() > kMaxDocumentBytes) return fail(Errc::kTooLarge, "a document is over 16 MiB");
  const Result<std::unique_ptr<File>> file = create_temporary(name);
  if (!file) return fail(file.error());
  StreamWriter writer({.kind = FileKind::kDocument, .content = content}, write_to(**file));
  writer.append(bytes_of(text));
  Result<void> written = writer.finish().and_then([&] { return publish(name, **file); });
  if (!written) discard_temporary(name);
  return written;
}

Result<std::string> Folder::read_document(std::string_view name, Content content) const {
  const Result<std::unique_ptr<File>> file = open_file(name, OpenMode::kRead);
  if (!file) return fail(file.error());
  StreamReader reader(FileKind::kDocument, content, quote(path_of(name)), read_from(**file),
                      kMaxDocumentBytes);
  std::string text;
  while (text.size() <= kMaxDocumentBytes) {
    const Result<std::optional<Bytes>> payload = reader.next();
    if (!payload) return fail(payload.error());
    if (!*payload) return text;
    text.append(text_of(**payload));
  }
  return fail(damaged(quote(path_of(name)), 0, "it is too long"));
}

}  // namespace rocketnet::storage
