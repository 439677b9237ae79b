#include "memory/mapping.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cstdint>
#include <string>

namespace rocketnet::internal {

std::size_t page_bytes() {
  static const auto kBytes = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
  return kBytes;
}

Result<Fd> create_memory_file(const char* name, std::size_t bytes, bool huge_pages) {
  Fd file(::memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING | (huge_pages ? MFD_HUGETLB : 0U)));
  if (!file || ::ftruncate(file.get(), static_cast<off_t>(bytes)) != 0 ||
      ::fchmod(file.get(), S_IRUSR | S_IRGRP | S_IROTH) != 0 ||
      ::fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) != 0) {
    return fail(system_error("cannot create shared memory"));
  }
  return file;
}

Result<void> finish_sealing(const Fd& file, bool no_more_writers) {
  const int seals = F_SEAL_SEAL | (no_more_writers ? F_SEAL_FUTURE_WRITE : 0);
  if (::fcntl(file.get(), F_ADD_SEALS, seals) == 0) return {};
  return fail(system_error("cannot seal shared memory, which needs Linux 5.1"));
}

Result<Fd> reopen_read_only(const Fd& file) {
  const std::string path = "/proc/thread-self/fd/" + std::to_string(file.get());
  Fd reopened(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (reopened) return reopened;
  return fail(system_error("cannot lend memory read-only, which needs /proc"));
}

Mapping::~Mapping() {
  if (data_ != nullptr) ::munmap(data_, extent().size());
}

Result<Mapping> Mapping::create(const Fd& file, Shape shape) {
  // Beyond any address space, and low enough that the sums below cannot wrap.
  constexpr std::size_t kMaxBytes = SIZE_MAX / 4;
  struct stat status {};
  const int seals = ::fcntl(file.get(), F_GET_SEALS);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || ::fstat(file.get(), &status) != 0 ||
      shape.bytes == 0 || shape.bytes > kMaxBytes || shape.bytes % page_bytes() != 0 ||
      static_cast<std::size_t>(status.st_size) < shape.bytes) {
    return fail(Errc::kProtocol, "the peer's shared memory is unsealed or of the wrong size");
  }

  // Reserve the whole range first, so that the mirror cannot land on another mapping. A file of
  // huge pages must start on a multiple of its block size, and any large one may have some.
  const auto alignment = std::max(shape.bytes >= kHugePageBytes ? kHugePageBytes : page_bytes(),
                                  static_cast<std::size_t>(status.st_blksize));
  const std::size_t total = shape.mirrored ? 2 * shape.bytes : shape.bytes;
  const std::size_t slack = alignment - page_bytes();
  void* const range =
      ::mmap(nullptr, total + slack, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (range == MAP_FAILED) return fail(system_error("cannot map shared memory"));
  const auto address = reinterpret_cast<std::uintptr_t>(range);
  const std::size_t lead = round_up(address, alignment) - address;

  Mapping mapping;
  mapping.data_ = static_cast<std::byte*>(range) + lead;
  mapping.shape_ = shape;
  if (lead > 0) ::munmap(range, lead);
  if (lead < slack) ::munmap(mapping.data_ + total, slack - lead);
  if (auto mapped = mapping.map(file); !mapped) return fail(mapped.error());
  return mapping;
}

Result<void> Mapping::map(const Fd& file) const {
  for (std::size_t offset = 0; offset < extent().size(); offset += shape_.bytes) {
    if (::mmap(data_ + offset, shape_.bytes, PROT_READ | (shape_.writable ? PROT_WRITE : 0),
               MAP_SHARED | MAP_FIXED, file.get(), 0) == MAP_FAILED) {
      return fail(system_error("cannot map shared memory"));
    }
  }
  return {};
}

void Mapping::populate(std::size_t offset, std::size_t bytes) const {
  const std::size_t lead = offset % page_bytes();
  // Only a hint: kernels before 5.14 refuse it, and the pages then fault in on first use.
  ::madvise(data_ + offset - lead, bytes + lead,
            shape_.writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
}

void Mapping::leave_out_of_core_dumps() const { ::madvise(data_, extent().size(), MADV_DONTDUMP); }

}  // namespace rocketnet::internal
