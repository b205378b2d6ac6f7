//! The work that most programs do besides their own. It is known by the names of common libraries' functions.

use whyslow_profile::Module;

use crate::libraries::{self, Role};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Overhead {
    Allocation,
    Copying,
    Hashing,
    Compression,
    Serialization,
    Kernel,
}

struct Signs {
    overhead: Overhead,
    /// The starts of libraries' file names.
    modules: &'static str,
    /// Whole names, or with a `*` their starts.
    functions: &'static str,
}

/// Where a library calls its user's code, as a hash table does, only its leaves are listed.
const SIGNS: [Signs; 3] = [
    Signs {
        overhead: Overhead::Hashing,
        modules: "libxxhash libb2. libblake3 libmd. libcrc32c",
        functions: "std::_Hash_bytes std::hash<* std::__1::hash<* std::__1::__murmur2_or_cityhash* \
            absl::hash_internal::* folly::hash::* core::hash::* std::hash::* ahash::* foldhash::* rustc_hash::* \
            fnv::* siphasher::* twox_hash::* xxhash_rust::* crc32fast::* blake3::* sha1::* sha2::* md5::* \
            XXH32* XXH64* XXH3_* XXH_* MurmurHash* CityHash* farmhash::* siphash* SHA1* SHA256* SHA512* MD5* \
            sha1_block_* sha256_block_* sha512_block_* md5_block_* blake2b_* blake3_* crc32 crc32_z crc32c* \
            adler32 adler32_z aeshashbody runtime.memhash* runtime.strhash hash/* crypto/sha* crypto/md5.* \
            crypto/internal/fips140/sha* github.com/cespare/xxhash*",
    },
    Signs {
        overhead: Overhead::Compression,
        modules: "libz. libz-ng libzstd liblz4 liblzma libbz2 libbrotli libsnappy libdeflate liblzo libisal",
        functions: "deflate deflate_fast deflate_slow deflate_stored inflate inflate_fast inflate_codes \
            longest_match zng_* libdeflate_* ZSTD_* HUF_* FSE_* LZ4* lzma_* BZ2_* Brotli* snappy::* lzf_* \
            flate2::* miniz_oxide::* zlib_rs::* zstd::* ruzstd::* lz4_flex::* snap::* brotli::* \
            brotli_decompressor::* compress/* github.com/klauspost/compress* github.com/golang/snappy*",
    },
    Signs {
        overhead: Overhead::Serialization,
        modules: "libprotobuf libthrift libcapnp libjsoncpp libjson-c libjansson libcjson libyajl libsimdjson \
            libyaml libmsgpack libavro _json. _pickle.",
        functions: "google::protobuf::* upb_* apache::thrift::protocol::* flatbuffers::* capnp::* nlohmann::* \
            rapidjson::* simdjson::* msgpack::* cereal::* boost::archive::* boost::json::* cJSON_* yyjson_* \
            serde::* serde_core::* serde_json::* serde_yaml::* simd_json::* bincode::* prost::* protobuf::* \
            rmp_serde::* ciborium::* postcard::* encoding/json* encoding/xml.* encoding/gob.* \
            google.golang.org/protobuf/* github.com/golang/protobuf/* github.com/json-iterator/*",
    },
];

impl Overhead {
    pub const ALL: [Self; 6] = [
        Self::Allocation,
        Self::Copying,
        Self::Hashing,
        Self::Compression,
        Self::Serialization,
        Self::Kernel,
    ];

    pub fn name(self) -> &'static str {
        ["allocation", "copying", "hashing", "compression", "serialization", "kernel"][self as usize]
    }

    pub(super) fn of(function: &str, module: &Module) -> Option<Self> {
        static PATTERNS: std::sync::LazyLock<[[Vec<&str>; 2]; 3]> = std::sync::LazyLock::new(|| {
            SIGNS.map(|signs| [signs.modules, signs.functions].map(|list| list.split_whitespace().collect()))
        });
        // In `<Type as Trait>::method` it is the type that says whose code it is.
        let bare = function.trim_start_matches(['<', '&']).trim_start_matches("mut ").trim_start_matches('_');
        let bare = bare.trim_end_matches("@plt");
        let is_listed = |[modules, functions]: &[Vec<&str>; 2]| {
            libraries::is_listed(functions, bare)
                || modules.iter().any(|start| module.name.starts_with(start))
        };
        match libraries::role(function) {
            _ if module.is_kernel() => Some(Self::Kernel),
            Some(Role::Allocates | Role::Frees) => Some(Self::Allocation),
            Some(Role::Copies) => Some(Self::Copying),
            _ if libraries::is_allocator(&module.name) => Some(Self::Allocation),
            _ => PATTERNS.iter().position(is_listed).map(|index| SIGNS[index].overhead),
        }
    }
}

#[test]
fn libraries_are_known_and_lookalikes_are_not() {
    let of = |function: &str, module: &str| {
        Overhead::of(function, &Module { name: module.into(), ..Module::default() })
            .map_or("", Overhead::name)
    };
    assert_eq!(of("_int_malloc", "libc.so.6"), "allocation");
    assert_eq!(of("<core::hash::sip::Hasher<S> as core::hash::Hasher>::write", "app"), "hashing");
    assert_eq!(of("libz.so.1+0x5120", "libz.so.1"), "compression");
    assert_eq!(of("crc32_z", "libz.so.1"), "hashing");
    assert_eq!(
        of("<&mut serde_json::de::Deserializer<R> as serde::de::Deserializer>::any", "app"),
        "serialization"
    );
    assert_eq!(of("encoding/json.(*decodeState).object", "app"), "serialization");
    for function in ["inflate_prices", "hashbrown::raw::RawTable<T>::retain", "main"] {
        assert_eq!(of(function, "libzmq.so.5"), "", "{function}");
    }
}
