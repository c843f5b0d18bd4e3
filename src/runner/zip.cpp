#include "runner/zip.h"

#include <algorithm>
#include <array>
#include <initializer_list>
#include <utility>

#include "runner/inflate.h"
#include "support/check.h"
#include "support/text.h"

namespace tw::runner {
namespace {

constexpr std::string_view local_signature = "PK\3\4";
constexpr std::string_view central_signature = "PK\1\2";
constexpr std::string_view end_signature = "PK\5\6";
constexpr std::string_view end64_signature = "PK\6\6";
constexpr std::string_view locator_signature = "PK\6\7";
constexpr std::size_t end_bytes = 22;
constexpr std::size_t locator_bytes = 20;

// A 32-bit field holds this when its value is in the ZIP64 extra field.
constexpr std::uint64_t escape = 0xFFFFFFFF;
constexpr std::uint64_t zip64_field = 1;
constexpr std::uint64_t zip64_version = 45;
constexpr std::uint64_t encrypted_flag = 1;
constexpr std::uint64_t utf8_flag = 0x800;
constexpr std::uint64_t stored = 0;
constexpr std::uint64_t deflated = 8;

std::uint32_t checksum(std::span<const Array> pieces) {
  static constexpr auto table = [] {
    std::array<std::uint32_t, 256> remainders{};
    for (std::uint32_t byte = 0; byte < 256; ++byte) {
      std::uint32_t value = byte;
      for (int bit = 0; bit < 8; ++bit) value = value >> 1 ^ (value & 1) * 0xEDB88320;
      remainders[byte] = value;
    }
    return remainders;
  }();
  std::uint32_t crc = ~0U;
  for (const Array& piece : pieces) {
    for (const unsigned char byte : bytes_text(piece)) crc = table[(crc ^ byte) & 0xFF] ^ crc >> 8;
  }
  return ~crc;
}

[[noreturn]] void damaged() { throw InvalidInput("the archive is truncated or damaged"); }

/// Reads fields one after another, and never past the end.
struct Cursor {
  std::string_view rest;

  std::string_view take(std::uint64_t count) {
    if (count > rest.size()) damaged();
    return std::exchange(rest, rest.substr(count)).substr(0, count);
  }
  std::uint64_t number(int bytes) { return little_endian(take(bytes)); }
  Cursor& skip(std::uint64_t count) { return take(count), *this; }
  Cursor& expect(std::string_view signature) {
    if (take(signature.size()) != signature) damaged();
    return *this;
  }
};

/// The list of entries, near the end of the file.
Cursor find_directory(std::string_view file) {
  if (file.size() < end_bytes) damaged();
  const std::size_t end = file.rfind(end_signature, file.size() - end_bytes);
  if (end == std::string_view::npos) damaged();
  const bool wide =
      end >= locator_bytes && file.substr(end - locator_bytes).starts_with(locator_signature);
  Cursor record = Cursor{file}.skip(end + 12);
  if (wide) {
    const std::uint64_t offset = Cursor{file}.skip(end - locator_bytes + 8).number(8);
    record = Cursor{file}.skip(offset).expect(end64_signature).skip(36);
  }
  const std::uint64_t size = record.number(wide ? 8 : 4);
  return {Cursor{file}.skip(record.number(wide ? 8 : 4)).take(size)};
}

struct Listing {
  std::string_view name;
  std::uint64_t flags, method, crc, packed_size, size, offset;
};

Listing read_listing(Cursor& directory) {
  Listing listing{};
  listing.flags = directory.expect(central_signature).skip(4).number(2);
  listing.method = directory.number(2);
  listing.crc = directory.skip(4).number(4);
  listing.packed_size = directory.number(4);
  listing.size = directory.number(4);
  const std::uint64_t name_size = directory.number(2);
  const std::uint64_t extra_size = directory.number(2);
  const std::uint64_t comment_size = directory.number(2);
  listing.offset = directory.skip(8).number(4);
  listing.name = directory.take(name_size);
  for (Cursor extra{directory.take(extra_size)}; extra.rest.size() >= 4;) {
    const std::uint64_t kind = extra.number(2);
    Cursor field{extra.take(extra.number(2))};
    for (std::uint64_t* value : {&listing.size, &listing.packed_size, &listing.offset}) {
      if (kind == zip64_field && *value == escape) *value = field.number(8);
    }
  }
  directory.skip(comment_size);
  return listing;
}

Array extract(const Array& archive, const Listing& listing) {
  if ((listing.flags & encrypted_flag) != 0) throw InvalidInput("it is encrypted");
  if (listing.method != stored && listing.method != deflated) {
    throw InvalidInput("it is compressed by a method other than deflate");
  }
  Cursor local = Cursor{bytes_text(archive)}.skip(listing.offset).expect(local_signature).skip(22);
  const std::uint64_t name_size = local.number(2);
  const std::uint64_t extra_size = local.number(2);
  if (local.take(name_size) != listing.name) damaged();
  const std::string_view packed = local.skip(extra_size).take(listing.packed_size);
  Array contents = listing.method == deflated
                       ? inflate_bytes(packed, listing.size)
                       : Array(DType::UInt8, {std::ssize(packed)}, const_cast<char*>(packed.data()),
                               std::make_shared<Array>(archive));
  if (checksum({&contents, 1}) != listing.crc) {
    throw InvalidInput("its checksum is wrong, so the archive is damaged");
  }
  return contents;
}

/// Numbers, each with its width in bytes.
std::string fields(std::initializer_list<std::pair<std::uint64_t, int>> numbers) {
  std::string text;
  for (const auto& [value, bytes] : numbers) text += little_endian(value, bytes);
  return text;
}

std::uint64_t total_bytes(std::span<const Array> pieces) {
  std::uint64_t total = 0;
  for (const Array& piece : pieces) total += piece.bytes();
  return total;
}

std::string end_records(std::uint64_t count, std::uint64_t size, std::uint64_t offset) {
  const std::uint64_t few = std::min<std::uint64_t>(count, 0xFFFF);
  return std::string(end64_signature) +
         fields({{44, 8}, {zip64_version, 2}, {zip64_version, 2}, {0, 8}}) +
         fields({{count, 8}, {count, 8}, {size, 8}, {offset, 8}}) + std::string(locator_signature) +
         fields({{0, 4}, {offset + size, 8}, {1, 4}}) + std::string(end_signature) +
         fields({{0, 4}, {few, 2}, {few, 2}}) +
         fields({{std::min(size, escape), 4}, {std::min(offset, escape), 4}, {0, 2}});
}

}  // namespace

std::uint64_t little_endian(std::string_view bytes) {
  std::uint64_t value = 0;
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

std::string little_endian(std::uint64_t value, int bytes) {
  return {reinterpret_cast<const char*>(&value), static_cast<std::size_t>(bytes)};
}

bool is_zip(std::string_view bytes) { return bytes.starts_with("PK"); }

std::vector<ZipEntry> parse_zip(const Array& bytes) {
  std::vector<ZipEntry> entries;
  // Entries that share their bytes could make a small file expand without bound.
  Cursor unclaimed{bytes_text(bytes)};
  for (Cursor directory = find_directory(bytes_text(bytes)); !directory.rest.empty();) {
    const Listing listing = read_listing(directory);
    unclaimed.skip(listing.packed_size);
    entries.push_back({std::string(listing.name),
                       {with_context([&] { return quote(listing.name); },
                                     [&] { return extract(bytes, listing); })}});
  }
  return entries;
}

std::vector<Array> zip_pieces(std::span<const ZipEntry> entries) {
  constexpr std::uint64_t first_day = 0x21;  // 1980-01-01, so that equal contents give equal files.
  std::vector<Array> pieces;
  std::string directory;
  std::uint64_t offset = 0;
  for (const ZipEntry& entry : entries) {
    if (entry.name.size() > 0xFFFF)
      throw Unsupported("a name in an archive has at most 65535 bytes");
    const std::uint64_t size = total_bytes(entry.pieces);
    const std::string shared =
        fields({{zip64_version, 2}, {is_utf8(entry.name) ? utf8_flag : 0, 2}, {stored, 2}}) +
        fields({{0, 2}, {first_day, 2}, {checksum(entry.pieces), 4}}) +
        fields({{escape, 4}, {escape, 4}, {entry.name.size(), 2}});
    const std::string sizes = fields({{size, 8}, {size, 8}});
    pieces.push_back(text_bytes(std::string(local_signature) + shared + fields({{20, 2}}) +
                                entry.name + fields({{zip64_field, 2}, {16, 2}}) + sizes));
    directory += std::string(central_signature) + fields({{zip64_version, 2}}) + shared +
                 fields({{28, 2}, {0, 6}, {0, 4}, {escape, 4}}) + entry.name +
                 fields({{zip64_field, 2}, {24, 2}}) + sizes + fields({{offset, 8}});
    offset += pieces.back().bytes() + size;
    pieces.insert(pieces.end(), entry.pieces.begin(), entry.pieces.end());
  }
  // numpy knows an empty archive by the short end record alone.
  const std::string end = end_records(entries.size(), directory.size(), offset);
  pieces.push_back(
      text_bytes(entries.empty() ? end.substr(end.size() - end_bytes) : directory + end));
  return pieces;
}

}  // namespace tw::runner
