// The C API. It checks arguments, and lets no exception out.
#include <future>

#include "cuda/flush.h"
#include "cuda/include/tierfs/tierfs.h"
#include "cuda/reader.h"
#include "cuda/save_run.h"
#include "cuda/saving.h"
#include "tiering/base/text.h"

using tierfs::Fail;
using tierfs::Status;
namespace direct = tierfs::direct;

struct tierfs_save {
  const std::string path;
  direct::SavePlan plan;
  std::unique_ptr<direct::Announced> announced;  // If it is a stand-in.
  std::string warning;
  std::shared_future<Status> outcome;  // Valid once it has started.
};

struct tierfs_load {
  const std::string path;
  const std::unique_ptr<direct::Reader> reader;
};

struct tierfs_saving {
  const std::string path;
  direct::Saving mark;
};

namespace {

constexpr size_t kMostExpected = 64;

thread_local std::string last_error;

Status Catching(const std::function<Status()>& work) noexcept try {
  return work();
} catch (const std::bad_alloc&) {
  return Fail(ENOMEM);
} catch (const std::exception& exception) {
  return tierfs::Refuse(exception.what());
}

int Report(const char* verb, const char* path, const std::function<Status()>& work) noexcept {
  const Status status =
      path != nullptr ? Catching(work) : direct::Invalid("the path or handle is null");
  if (status) return 0;
  last_error = std::string("cannot ") + verb +
               (path != nullptr ? " " + tierfs::Printable(path) : "") + ": " +
               status.error().Message();
  return status.error().code != 0 ? status.error().code : EIO;
}

Status NotNull(std::initializer_list<const void*> arguments) {
  if (std::ranges::count(arguments, nullptr) > 0) return direct::Invalid("an argument is null");
  return {};
}

tierfs::Result<const direct::FileKind*> KindOf(tierfs_format format) {
  switch (format) {
    case TIERFS_RAW:
      return &direct::kRawFile;
    case TIERFS_SAFETENSORS:
      return &direct::kSafetensorsFile;
    case TIERFS_ZIP:
      return &direct::kZipFile;
    case TIERFS_ZIP_SERIES:
      return &direct::kZipSeries;
  }
  return direct::Invalid("the format is unknown");
}

const char* PathIn(const auto* handle) {
  return handle != nullptr ? handle->path.c_str() : nullptr;
}

int BeforeStart(tierfs_save* save, const std::function<Status(direct::SavePlan&)>& work) {
  return Report("save", PathIn(save), [&] {
    return save->outcome.valid() ? direct::Invalid("the save has already started")
                                 : work(save->plan);
  });
}

// `how` says whether the rest is done by a thread of its own, or by the one that waits.
Status Launch(tierfs_save& save, std::launch how) {
  TRY(save.plan.Arrange());
  TRY_VALUE(target, direct::Target::Find(save.path));
  auto run = std::make_unique<direct::SaveRun>(save.plan, std::move(target));
  TRY(run->Start(save.announced.get(), save.warning));
  // The run ends on that thread, and so lets the next one in, whether or not anyone waits.
  save.outcome = std::async(how, [how, run = std::move(run)]() mutable {
    const auto own = std::move(run);
    Status finished = Catching([&] { return own->Finish(); });
    if (finished || how == std::launch::async) own->turn().Record(finished);
    return finished;
  });
  return {};
}

// A failed start is remembered, so that waiting for it fails too.
Status Start(tierfs_save& save, std::launch how) {
  Status launched = Catching([&] { return Launch(save, how); });
  if (!launched) save.outcome = std::async(std::launch::deferred, [launched] { return launched; });
  return launched;
}

int BeginSaving(const char* path, bool is_part, tierfs_saving** saving) {
  if (saving != nullptr) *saving = nullptr;
  const char* named = path != nullptr ? path : "this process";
  return Report("mark the save of", named, [&]() -> Status {
    TRY(NotNull({saving}));
    const auto folder = path != nullptr ? std::optional<std::string>(path) : std::nullopt;
    *saving = new tierfs_saving{named, direct::Saving(folder, is_part)};
    return {};
  });
}

}  // namespace

const char* tierfs_error(void) { return last_error.c_str(); }

int tierfs_save_create(const char* path, tierfs_format format, tierfs_save** save) {
  if (save != nullptr) *save = nullptr;
  return Report("save", path, [&]() -> Status {
    TRY(NotNull({save}));
    TRY_VALUE(kind, KindOf(format));
    *save = new tierfs_save{path, direct::SavePlan(*kind)};
    return {};
  });
}

int tierfs_save_add(tierfs_save* save, const char* name, const void* data, size_t size) {
  return tierfs_save_add_tensor(save, name, data, size, "", nullptr, 0);
}

int tierfs_save_add_all(tierfs_save* save, size_t count, const char* const* names,
                        const void* const* data, const size_t* sizes) {
  int code = BeforeStart(save, [&](direct::SavePlan&) {
    return count > 0 ? NotNull({names, data, sizes}) : Status();
  });
  for (size_t i = 0; i < count && code == 0; ++i)
    code = tierfs_save_add(save, names[i], data[i], sizes[i]);
  return code;
}

int tierfs_save_add_tensor(tierfs_save* save, const char* name, const void* data, size_t size,
                           const char* dtype, const uint64_t* shape, size_t rank) {
  return BeforeStart(save, [&](direct::SavePlan& plan) -> Status {
    TRY(NotNull({dtype}));
    if (rank > 0) TRY(NotNull({shape}));
    return plan.Add({name != nullptr ? name : "",
                     static_cast<const char*>(data),
                     size,
                     dtype,
                     {shape, shape + rank}});
  });
}

int tierfs_save_set_metadata(tierfs_save* save, const char* key, const char* value) {
  return BeforeStart(save, [&](direct::SavePlan& plan) -> Status {
    TRY(NotNull({key, value}));
    return plan.SetMetadata(key, value);
  });
}

int tierfs_save_set_stream(tierfs_save* save, int device, void* stream) {
  return BeforeStart(save, [&](direct::SavePlan& plan) {
    plan.OptionsOf(device).stream = static_cast<tierfs::cu::Stream>(stream);
    return Status();
  });
}

int tierfs_save_set_snapshot(tierfs_save* save, int device, void* memory, size_t size,
                             void* side_stream) {
  return BeforeStart(save, [&](direct::SavePlan& plan) {
    direct::GpuOptions& options = plan.OptionsOf(device);
    options = {options.stream, static_cast<char*>(memory), size,
               static_cast<tierfs::cu::Stream>(side_stream)};
    return Status();
  });
}

int tierfs_save_snapshot_size(tierfs_save* save, int device, size_t* size) {
  return BeforeStart(save, [&](direct::SavePlan& plan) -> Status {
    TRY(NotNull({size}));
    TRY(plan.Arrange());
    *size = direct::SnapshotSize(plan.buffers(), device);
    return {};
  });
}

int tierfs_save_offset(tierfs_save* save, size_t index, uint64_t* offset) {
  return BeforeStart(save, [&](direct::SavePlan& plan) -> Status {
    TRY(NotNull({offset}));
    if (index >= plan.buffers().size()) return direct::Invalid("there is no such buffer");
    TRY(plan.Arrange());
    *offset = plan.buffers()[index].offset;
    return {};
  });
}

int tierfs_save_stand_in(tierfs_save* save, int in_place) {
  return BeforeStart(save, [&](direct::SavePlan& plan) -> Status {
    TRY_VALUE(target, direct::Target::Find(save->path));
    TRY(target.Examine());
    TRY_VALUE(announced, direct::Announced::For(target, in_place != 0));
    save->announced = std::move(announced);
    plan.LetBuffersChange();
    return {};
  });
}

int tierfs_save_start(tierfs_save* save) {
  return BeforeStart(save, [&](direct::SavePlan&) { return Start(*save, std::launch::async); });
}

int tierfs_save_wait(tierfs_save* save) {
  return Report("save", PathIn(save), [&]() -> Status {
    if (!save->outcome.valid()) TRY(Start(*save, std::launch::deferred));
    return save->outcome.get();
  });
}

const char* tierfs_save_warning(const tierfs_save* save) {
  return save == nullptr || save->warning.empty() ? nullptr : save->warning.c_str();
}

void tierfs_save_free(tierfs_save* save) {
  if (save != nullptr && save->outcome.valid()) save->outcome.wait();
  delete save;
}

int tierfs_saving_begin(const char* path, tierfs_saving** saving) {
  return BeginSaving(path, false, saving);
}

int tierfs_saving_begin_part(const char* path, tierfs_saving** saving) {
  return BeginSaving(path, true, saving);
}

const char* tierfs_saving_warning(const tierfs_saving* saving) {
  return saving == nullptr || saving->mark.warning().empty() ? nullptr
                                                             : saving->mark.warning().c_str();
}

int tierfs_saving_finish(tierfs_saving* saving) {
  return Report("finish the save of", PathIn(saving), [&] { return saving->mark.Finish(); });
}

void tierfs_saving_free(tierfs_saving* saving) { delete saving; }

int tierfs_is_on_mount(const char* path) {
  const Status found = Catching([&]() -> Status {
    TRY(NotNull({path}));
    TRY_VALUE(target, direct::Target::Find(path));
    return direct::IsOnMount(target.folder, target.device) ? Status() : Fail(ENODEV);
  });
  return found ? 1 : 0;
}

int tierfs_expect(const char* path, size_t count, const uint64_t* sizes) {
  return Report("prepare for saving", path, [&]() -> Status {
    if (count > 0) TRY(NotNull({sizes}));
    if (count > kMostExpected) return direct::Invalid("at most 64 files can be expected");
    TRY_VALUE(target, direct::Target::Find(path));
    TRY_VALUE(client, direct::SlotClient::Of(target.folder, target.device));
    client->Expect({sizes, sizes + count});
    return {};
  });
}

int tierfs_load_open(const char* path, tierfs_load** load) {
  if (load != nullptr) *load = nullptr;
  return Report("load", path, [&]() -> Status {
    TRY(NotNull({load}));
    TRY_VALUE(reader, direct::Reader::Open(path));
    *load = new tierfs_load{path, std::move(reader)};
    return {};
  });
}

uint64_t tierfs_load_size(const tierfs_load* load) {
  return load != nullptr ? load->reader->size() : 0;
}

int tierfs_load_is_direct(const tierfs_load* load) {
  return load != nullptr && load->reader->is_direct() ? 1 : 0;
}

int tierfs_load_read(tierfs_load* load, uint64_t offset, void* data, size_t size, void* stream) {
  return Report("load", PathIn(load), [&] {
    return load->reader->Read(offset, {static_cast<char*>(data), size},
                              static_cast<tierfs::cu::Stream>(stream));
  });
}

void tierfs_load_close(tierfs_load* load) { delete load; }

int tierfs_flush(const char* path, const char** warning) {
  if (warning != nullptr) *warning = nullptr;
  return Report("flush", path, [&]() -> Status {
    TRY_VALUE(noticed, direct::FlushPath(path));
    if (warning != nullptr) *warning = noticed;
    return {};
  });
}

void tierfs_release(void) {
  std::ignore = Catching([] {
    direct::AwaitSaves();
    direct::SlotClient::ReleaseAll();
    return Status();
  });
}

uint64_t tierfs_count(tierfs_counter counter) {
  const auto& counters = direct::ThisProcess().counters;
  return static_cast<size_t>(counter) < counters.size() ? counters[counter].load() : 0;
}
