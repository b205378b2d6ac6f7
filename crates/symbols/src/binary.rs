//! One ELF file: its segments, sections and identity.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use object::read::elf::{ElfFile64, ElfSection64, ProgramHeader, SectionHeader};
use object::{CompressionFormat, LittleEndian as LE, Object, ObjectSection, elf};
use whyslow_isa::Arch;
use whyslow_sys::cache::{self, Cache};
use whyslow_sys::foreign_file::Located;

pub(crate) type Reader = gimli::EndianSlice<'static, gimli::LittleEndian>;

/// A compressed section that is smaller than this is as quickly expanded as found in the cache.
const LEAST_CACHED_BYTES: usize = 16 << 10;
/// Enough for the headers and the build id.
const HEAD_BYTES: usize = 1024;
/// Nothing is loaded above this, not even a kernel. So an address that has bytes can have a small offset added.
const HIGHEST_ADDRESS: u64 = u64::MAX - (1 << 20);

/// The bytes live as long as the process does, which spares every table below a lifetime.
pub struct Binary {
    pub(crate) elf: ElfFile64<'static, LE>,
    pub arch: Arch,
    /// Tells its file from all others, and from what that was before, until the next boot.
    identity: Option<String>,
    /// A copy of its first bytes, since a mapping follows the file when that is written to.
    head: Box<[u8]>,
}

impl Binary {
    /// `None` unless `data` is a 64-bit ELF file for x86-64 or AArch64, whose segments fit in an address space.
    pub fn parse(data: &'static [u8]) -> Option<Self> {
        let elf = ElfFile64::parse(data).ok()?;
        let arch = match elf.architecture() {
            object::Architecture::X86_64 => Arch::X86_64,
            object::Architecture::Aarch64 => Arch::Aarch64,
            _ => return None,
        };
        let binary = Self { elf, arch, identity: None, head: data[..data.len().min(HEAD_BYTES)].into() };
        let fits = |segment: &elf::ProgramHeader64<LE>| {
            segment.p_vaddr(LE).saturating_add(segment.p_memsz(LE).max(segment.p_filesz(LE)))
                <= HIGHEST_ADDRESS
        };
        let all_fit = binary.segments(elf::PT_LOAD).all(fits);
        all_fit.then_some(binary)
    }

    pub fn from_file(file: &File) -> Option<Self> {
        let stat = file.metadata().ok()?;
        let identity =
            format!("{} {} {} {}.{}", stat.dev(), stat.ino(), stat.len(), stat.ctime(), stat.ctime_nsec());
        Some(Self { identity: Some(identity), ..Self::parse(whyslow_sys::mapped_file::map(file).ok()?)? })
    }

    /// The same in memory of our own, which nothing can overwrite. That is never freed.
    pub fn copied(self) -> Option<Self> {
        Some(Self { identity: self.identity, ..Self::parse(self.elf.data().to_vec().leak())? })
    }

    /// Whether its file has been written to in place, so that its bytes are no longer those that were parsed.
    pub fn is_overwritten(&self) -> bool {
        !self.data().starts_with(&self.head)
    }

    /// Whether it is a program, which stays loaded, rather than a library.
    pub fn is_executable(&self) -> bool {
        let entries = self
            .segments(elf::PT_DYNAMIC)
            .filter_map(|segment| segment.dynamic(LE, self.data()).ok()?)
            .flatten();
        // The loader leaves a pointer for debuggers in programs only.
        self.elf.elf_header().e_type.get(LE) == elf::ET_EXEC
            || entries.into_iter().any(|entry| entry.d_tag.get(LE) == u64::from(elf::DT_DEBUG))
    }

    pub fn code_segments(&self) -> impl Iterator<Item = Range<u64>> {
        self.loaded_segments().filter(|(_, flags)| flags & elf::PF_X != 0).map(|(range, _)| range)
    }

    pub fn open(path: &Path) -> Option<Self> {
        Self::from_file(&Located::at(path).ok()?.open().ok()?)
    }

    /// From a copy of the loaded parts of a file, each at its file offset. The section table is not among them.
    /// `base` is the process address of the file's first byte.
    pub fn from_loaded_image(mut image: Vec<u8>, base: u64) -> Option<Self> {
        // e_shoff, then e_shnum and e_shstrndx.
        image.get_mut(0x28..0x30)?.fill(0);
        image.get_mut(0x3c..0x40)?.fill(0);
        let file = ElfFile64::<LE>::parse(&image[..]).ok()?;
        let segment =
            |kind: u32| file.elf_program_headers().iter().find(|segment| segment.p_type(LE) == kind);
        let bias = base.wrapping_sub(segment(elf::PT_LOAD)?.p_vaddr(LE));
        let (start, size) = segment(elf::PT_DYNAMIC).map_or((0, 0), |segment| segment.file_range(LE));
        // glibc's loader turns the dynamic section's pointers into process addresses: turn them back.
        for entry in image.get_mut(start as usize..start.checked_add(size)? as usize)?.chunks_exact_mut(16) {
            let value = crate::u64_at(entry, 8)?;
            if value >= base {
                entry[8..].copy_from_slice(&value.wrapping_sub(bias).to_le_bytes());
            }
        }
        Self::parse(image.leak())
    }

    pub fn data(&self) -> &'static [u8] {
        self.elf.data()
    }

    pub fn build_id(&self) -> &'static [u8] {
        self.elf.build_id().ok().flatten().unwrap_or_default()
    }

    pub(crate) fn segments(&self, kind: u32) -> impl Iterator<Item = &'static elf::ProgramHeader64<LE>> {
        self.elf.elf_program_headers().iter().filter(move |segment| segment.p_type(LE) == kind)
    }

    /// The address of the byte at `offsets.start`, given that those file offsets are mapped as code.
    ///
    /// A mapping starts on a page boundary, which lld often places in the segment before the code.
    pub fn address_of_mapped_code(&self, offsets: Range<u64>) -> Option<u64> {
        let overlaps = |segment: &&elf::ProgramHeader64<LE>| {
            let (start, size) = segment.file_range(LE);
            start < offsets.end && offsets.start < start.saturating_add(size)
        };
        let loads = || self.segments(elf::PT_LOAD).filter(overlaps);
        let segment =
            loads().find(|segment| segment.p_flags(LE) & elf::PF_X != 0).or_else(|| loads().next())?;
        Some(segment.p_vaddr(LE).wrapping_sub(segment.p_offset(LE)).wrapping_add(offsets.start))
    }

    /// The bytes from `address` to the end of its segment.
    pub fn bytes_from(&self, address: u64) -> Option<&'static [u8]> {
        self.segments(elf::PT_LOAD).find_map(|segment| {
            let offset =
                address.checked_sub(segment.p_vaddr(LE)).filter(|offset| *offset < segment.p_filesz(LE))?;
            segment.data(LE, self.data()).ok()?.get(offset as usize..)
        })
    }

    pub fn bytes(&self, addresses: Range<u64>) -> Option<&'static [u8]> {
        self.bytes_from(addresses.start)?.get(..addresses.end.checked_sub(addresses.start)? as usize)
    }

    pub(crate) fn section_range(&self, name: &str) -> Option<Range<u64>> {
        let section = self.elf.section_by_name(name)?;
        Some(section.address()..section.address().checked_add(section.size())?)
    }

    /// Older tools mark a debug section as compressed by its name.
    fn stored_section(&self, name: &str) -> Option<ElfSection64<'static, '_, LE>> {
        let renamed = || self.elf.section_by_name(&format!(".zdebug_{}", name.strip_prefix(".debug_")?));
        self.elf.section_by_name(name).or_else(renamed)
    }

    pub fn has_section(&self, name: &str) -> bool {
        self.stored_section(name).and_then(|section| section.file_range()).is_some_and(|(_, size)| size > 0)
    }

    /// Never frees what it decompresses. The result is cached if that is slow.
    pub(crate) fn section(&self, name: &str) -> Option<&'static [u8]> {
        let stored = self.stored_section(name)?.compressed_data().ok()?;
        let is_slow = stored.format != CompressionFormat::None && stored.data.len() >= LEAST_CACHED_BYTES;
        let key = |identity: &String| {
            let entry = format!("{:08x}{name}", crc32fast::hash(identity.as_bytes()));
            Some((entry, format!("{identity} {}", cache::boot_id()?)))
        };
        let Some((entry, stamp)) = self.identity.as_ref().filter(|_| is_slow).and_then(key) else {
            return crate::expand::section(stored);
        };
        let cache = Cache::of_user();
        let expand = || crate::expand::section(stored).inspect(|bytes| _ = cache.put(&entry, &stamp, bytes));
        cache.get(&entry, &stamp).map(|kept| kept.bytes).or_else(expand)
    }

    /// An object file may have several sections of one name.
    pub(crate) fn last_section(&self, name: &str) -> Option<&'static [u8]> {
        let last = self.elf.sections().filter(|section| section.name() == Ok(name)).last()?;
        crate::expand::section(last.compressed_data().ok()?)
    }

    /// Those that the loader applies.
    pub(crate) fn relocations(&self) -> impl Iterator<Item = &'static elf::Rela64<LE>> {
        let sections = self.elf.elf_section_table().iter();
        let loaded = sections.filter(|section| section.sh_flags(LE) & u64::from(elf::SHF_ALLOC) != 0);
        loaded.filter_map(|section| section.rela(LE, self.data()).ok()?).flat_map(|(table, _)| table)
    }

    /// The sections that hold stubs for calls into other modules.
    pub(crate) fn plt_ranges(&self) -> Vec<Range<u64>> {
        [".plt", ".plt.sec", ".plt.got", ".iplt"].iter().filter_map(|name| self.section_range(name)).collect()
    }
}

pub(crate) fn reader(bytes: &'static [u8]) -> Reader {
    Reader::new(bytes, gimli::LittleEndian)
}
