add_library(tierfs_formats STATIC
  bytes.cc
  formats.cc
  hdf5.cc
  json.cc
  json_plain.cc
  json_scan.cc
  keras.cc
  names.cc
  npy.cc
  pickle.cc
  pickle_reader.cc
  safetensors.cc
  torch.cc
  zip.cc
  zip_directory.cc)
target_link_libraries(tierfs_formats PRIVATE nlohmann_json::nlohmann_json)
