// The benchmark's timed loops. An interpreter would add the same cost per call to every
// filesystem and pull all ratios towards 1. Prints one time in seconds per line.

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <random>
#include <span>
#include <stdexcept>
#include <string>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

namespace {

constexpr size_t kFilesPerFolder = 1000;

struct Job {
  std::string path;
  int pause = 0;
  size_t count = 1;
  size_t bytes = 0;
  size_t block = size_t{1} << 20;
  bool flat = false;
};

[[noreturn]] void Fail(const char* operation, const std::string& path) {
  const int error = errno;
  throw std::system_error(error, std::generic_category(),
                          fmt::format("cannot {} {}", operation, path));
}

class File {
 public:
  File(std::string path, int flags)
      : path_(std::move(path)), fd_(open(path_.c_str(), flags | O_CLOEXEC, 0644)) {
    if (fd_ < 0) Fail("open", path_);
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() {
    if (fd_ >= 0) close(fd_);
  }

  void Write(std::span<const char> data) {
    while (!data.empty()) {
      const ssize_t written = write(fd_, data.data(), data.size());
      if (written < 0) Fail("write", path_);
      data = data.subspan(static_cast<size_t>(written));
    }
  }

  size_t ReadToEnd(std::span<char> buffer) {
    size_t total = 0;
    while (true) {
      const ssize_t got = read(fd_, buffer.data(), buffer.size());
      if (got < 0) Fail("read", path_);
      if (got == 0) return total;
      total += static_cast<size_t>(got);
    }
  }

  // FUSE may report a failed save only here, and a failed save must not pass for a fast one.
  void Close() {
    if (close(std::exchange(fd_, -1)) != 0) Fail("close", path_);
  }

 private:
  std::string path_;
  int fd_;
};

template <typename Work>
void PrintTime(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  fmt::print("{:.9f}\n", taken.count());
}

// Random, so that no layer gains from compressing or deduplicating it.
std::vector<char> RandomBytes(size_t size) {
  std::vector<char> data(size);
  std::mt19937_64 random(std::random_device{}());
  for (size_t at = 0; at + sizeof(uint64_t) <= size; at += sizeof(uint64_t)) {
    const uint64_t word = random();
    std::memcpy(&data[at], &word, sizeof word);
  }
  return data;
}

std::string FolderOf(const Job& job, size_t index) {
  return job.flat ? job.path : fmt::format("{}/{}", job.path, index / kFilesPerFolder);
}

std::string PathOf(const Job& job, size_t index) {
  return fmt::format("{}/face_{:07}.dat", FolderOf(job, index), index);
}

// The whole model is held in memory, as a trainer holds it: one reused block would stay in the
// CPU's cache and make every copy look cheaper than it is.
void Rewrite(const Job& job) {
  std::vector<char> model = RandomBytes(job.bytes);
  for (size_t save = 0; save < job.count; ++save) {
    // A filesystem that skipped unchanged blocks would otherwise have nothing to do.
    for (size_t at = 0; at < model.size(); at += 4096) ++model[at];
    std::this_thread::sleep_for(std::chrono::seconds(job.pause));
    PrintTime([&] {
      File file(job.path, O_WRONLY | O_CREAT | O_TRUNC);
      for (size_t at = 0; at < model.size(); at += job.block) {
        file.Write({&model[at], std::min(job.block, model.size() - at)});
      }
      file.Close();
    });
  }
}

// Prints the whole time, and then the longest for one file.
void Create(const Job& job) {
  const std::vector<char> content = RandomBytes(job.bytes);
  std::chrono::duration<double> longest{};
  PrintTime([&] {
    for (size_t index = 0; index < job.count; ++index) {
      const auto start = std::chrono::steady_clock::now();
      if (!job.flat && index % kFilesPerFolder == 0) {
        const std::string folder = FolderOf(job, index);
        if (mkdir(folder.c_str(), 0755) != 0) Fail("create", folder);
      }
      File file(PathOf(job, index), O_WRONLY | O_CREAT | O_TRUNC);
      file.Write(content);
      file.Close();
      longest = std::max<decltype(longest)>(longest, std::chrono::steady_clock::now() - start);
    }
  });
  fmt::print("{:.9f}\n", longest.count());
}

void Read(const Job& job) {
  std::vector<std::string> paths(job.count);
  for (size_t index = 0; index < job.count; ++index) paths[index] = PathOf(job, index);
  std::shuffle(paths.begin(), paths.end(), std::mt19937_64(std::random_device{}()));
  std::vector<char> buffer(job.bytes + 1);
  PrintTime([&] {
    for (const std::string& path : paths) {
      File file(path, O_RDONLY);
      const size_t got = file.ReadToEnd(buffer);
      if (got != job.bytes) {
        throw std::runtime_error(fmt::format("{} has {} bytes, not {}", path, got, job.bytes));
      }
      file.Close();
    }
  });
}

void Append(const Job& job) {
  const std::string line(job.bytes, 'x');
  PrintTime([&] {
    for (size_t index = 0; index < job.count; ++index) {
      File file(job.path, O_WRONLY | O_CREAT | O_APPEND);
      file.Write(line);
      file.Close();
    }
  });
}

void LookUp(const Job& job) {
  PrintTime([&] {
    struct stat attributes = {};
    if (stat(job.path.c_str(), &attributes) != 0 && errno != ENOENT) Fail("look up", job.path);
  });
}

int Run(int argc, char** argv) {
  CLI::App app("Times file operations for the tierfs benchmark.", "tierfs-load");
  app.require_subcommand(1);
  Job job;
  const auto add = [&](const char* name, const char* help, void (*work)(const Job&)) {
    CLI::App* command = app.add_subcommand(name, help);
    command->add_option("path", job.path)->required();
    command->add_option("--count", job.count, "Saves, files or appends");
    command->add_option("--bytes", job.bytes, "Size of each");
    return command->callback([&job, work] { work(job); });
  };
  CLI::App* rewrite = add("rewrite", "Truncate and rewrite a file", Rewrite);
  rewrite->add_option("--pause", job.pause, "Seconds to wait before each save");
  rewrite->add_option("--block", job.block, "Bytes per write")->check(CLI::PositiveNumber);
  add("create", "Fill a folder with files, 1,000 to a subfolder", Create)
      ->add_flag("--flat", job.flat, "Make no subfolders");
  add("read", "Read what create made, in random order", Read);
  add("append", "Open, append to and close a file", Append);
  add("lookup", "Look up a name, which need not exist", LookUp);
  CLI11_PARSE(app, argc, argv);
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return Run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tierfs-load: %s\n", error.what());
    return 1;
  }
}
