// Mapping and locking files.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

namespace canter::os {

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
    explicit Descriptor(int opened) : number(opened) {}
    Descriptor(const Descriptor&) = delete;
    Descriptor& operator=(const Descriptor&) = delete;
    ~Descriptor();

    int number;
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
  int descriptor_;
};

}  // namespace canter::os
