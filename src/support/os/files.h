// Naming, mapping and locking files.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

namespace canter::os {

// Canter holds a path as UTF-8 text, or on POSIX systems as whatever bytes it has. Every conversion goes through these
// two, since Windows' own use a code page that lacks most characters. The text has `/` between its parts.
std::filesystem::path to_path(const std::string& text);
std::string to_text(const std::filesystem::path& path);

// Streams of untranslated bytes. The first is null on failure, with errno set.
std::FILE* open_for_reading(const std::string& path);
std::FILE* standard_input();

// Where the user's programs keep their caches, or "".
std::string user_cache_folder();

#ifdef _WIN32
using FileHandle = void*;
#else
using FileHandle = int;
#endif

// The whole of a regular file, read-only.
class MappedFile {
 public:
  explicit MappedFile(const std::string& path);

  std::span<const std::byte> bytes() const { return {mapping_.get(), size_}; }
  // A writable view of some of bytes(). A page is copied when it is first written, and the file never changes.
  std::shared_ptr<std::byte> copy_on_write(std::span<const std::byte> part) const;
  // Whether `path` now leads to another file than this one.
  bool was_replaced(const std::string& path) const;

 private:
  struct Descriptor {
    explicit Descriptor(FileHandle opened) : number(opened) {}
    Descriptor(const Descriptor&) = delete;
    Descriptor& operator=(const Descriptor&) = delete;
    ~Descriptor();

    FileHandle number;
  };

  Descriptor descriptor_;
  std::shared_ptr<std::byte> mapping_;
  size_t size_ = 0;
};

// Makes those who lock one folder take turns, where its file system has locks.
class FolderLock {
 public:
  explicit FolderLock(const std::filesystem::path& folder);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

 private:
  FileHandle descriptor_;
};

}  // namespace canter::os
