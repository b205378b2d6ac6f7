//! One Parquet file, filled a row at a time. Its columns are optional scalars, and required lists of text.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use parquet::basic::{Compression, ZstdLevel};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

/// Columns are added, and never renamed, dropped or given another type.
const SCHEMA_VERSION: &str = "1";
const ROW_GROUP_VALUES: usize = 1 << 20;

/// Clones of a text share its bytes.
pub(crate) enum Cell {
    Text(Option<ByteArray>),
    Integer(Option<i64>),
    Float(Option<f64>),
    Flag(bool),
    List(Vec<ByteArray>),
}

/// Only the values of the column's own type are used.
#[derive(Default)]
struct Column {
    texts: Vec<ByteArray>,
    integers: Vec<i64>,
    floats: Vec<f64>,
    flags: Vec<bool>,
    /// 0 for a null or an empty list.
    definitions: Vec<i16>,
    /// 0 where a row starts.
    repetitions: Vec<i16>,
}

pub(crate) struct Part {
    writer: SerializedFileWriter<File>,
    columns: Vec<Column>,
    values: usize,
}

/// A full disk should read as one.
fn to_io(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(inner) => inner.downcast().map_or_else(io::Error::other, |error| *error),
        other => io::Error::other(other),
    }
}

impl Column {
    /// Returns the number of entries that it took.
    fn push(&mut self, cell: Cell) -> usize {
        fn extend<T>(values: &mut Vec<T>, new: impl IntoIterator<Item = T>) -> usize {
            let before = values.len();
            values.extend(new);
            values.len() - before
        }
        let count = match cell {
            Cell::Text(text) => extend(&mut self.texts, text),
            Cell::Integer(integer) => extend(&mut self.integers, integer),
            Cell::Float(float) => extend(&mut self.floats, float),
            Cell::Flag(flag) => extend(&mut self.flags, [flag]),
            Cell::List(texts) => extend(&mut self.texts, texts),
        };
        self.definitions.extend(std::iter::repeat_n(i16::from(count > 0), count.max(1)));
        self.repetitions.extend((0..count.max(1)).map(|index| i16::from(index > 0)));
        count.max(1)
    }

    /// Keeps its memory for the next row group.
    fn clear(&mut self) {
        self.texts.clear();
        self.integers.clear();
        self.floats.clear();
        self.flags.clear();
        self.definitions.clear();
        self.repetitions.clear();
    }

    fn write(&self, writer: &mut ColumnWriter) -> Result<usize, ParquetError> {
        let (definitions, repetitions) = (Some(&self.definitions[..]), Some(&self.repetitions[..]));
        match writer {
            ColumnWriter::ByteArrayColumnWriter(writer) => {
                writer.write_batch(&self.texts, definitions, repetitions)
            }
            ColumnWriter::Int64ColumnWriter(writer) => writer.write_batch(&self.integers, definitions, None),
            ColumnWriter::DoubleColumnWriter(writer) => writer.write_batch(&self.floats, definitions, None),
            ColumnWriter::BoolColumnWriter(writer) => writer.write_batch(&self.flags, definitions, None),
            _ => Err(ParquetError::NYI("a column of this type".into())),
        }
    }
}

impl Part {
    pub fn create(path: &Path, schema: &str) -> io::Result<Self> {
        let version = KeyValue::new("whyslow.schema".into(), SCHEMA_VERSION.to_owned());
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_key_value_metadata(Some(vec![version]))
            .build();
        let schema = Arc::new(parse_message_type(schema).map_err(to_io)?);
        let writer =
            SerializedFileWriter::new(crate::create_private_file(path)?, schema, Arc::new(properties))
                .map_err(to_io)?;
        let columns = (0..writer.schema_descr().num_columns()).map(|_| Column::default()).collect();
        Ok(Self { writer, columns, values: 0 })
    }

    /// In the order of the schema.
    pub fn add_row(&mut self, cells: impl IntoIterator<Item = Cell>) -> io::Result<()> {
        self.values +=
            self.columns.iter_mut().zip(cells).map(|(column, cell)| column.push(cell)).sum::<usize>();
        if self.values >= ROW_GROUP_VALUES { self.write_row_group().map_err(to_io) } else { Ok(()) }
    }

    fn write_row_group(&mut self) -> Result<(), ParquetError> {
        if std::mem::take(&mut self.values) == 0 {
            return Ok(());
        }
        let mut group = self.writer.next_row_group()?;
        for column in &mut self.columns {
            let Some(mut writer) = group.next_column()? else { break };
            column.write(writer.untyped())?;
            writer.close()?;
            column.clear();
        }
        group.close().map(drop)
    }

    pub fn close(mut self) -> io::Result<()> {
        self.write_row_group().and_then(|()| self.writer.close()).map(drop).map_err(to_io)
    }
}
