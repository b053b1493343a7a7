//! A batch as a Parquet file.

use std::sync::Arc;

use parquet::basic::{Compression, ZstdLevel};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, Int32Type, Int64Type};
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::reader::{FileReader, RowGroupReader, SerializedFileReader};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;

use crate::{Batch, Error, Frame, Header, Row, Stack, VERSION};

const SCHEMA: &str = "message profile {
    required int64 time (TIMESTAMP(MILLIS, true));
    required int32 seconds;
    required binary host (STRING);
    required group tags (MAP) {
        repeated group key_value {
            required binary key (STRING);
            required binary value (STRING);
        }
    }
    required binary cgroup (STRING);
    required int64 samples;
    required int64 period;
    required int64 stack_id (INTEGER(64, false));
    required binary event (STRING);
    required binary unit (STRING);
    required binary process (STRING);
    required binary stack_end (STRING);
    required group stack (LIST) {
        repeated group list {
            required group element {
                required binary function (STRING);
                required binary object (STRING);
                required boolean kernel;
            }
        }
    }
}";
const TAG_PREFIX: &str = "plumb.tag.";
const COMPRESSION_LEVEL: i32 = 6;

impl From<ParquetError> for Error {
    fn from(cause: ParquetError) -> Self {
        Self::Damaged(cause.to_string())
    }
}

fn lacks(what: &str) -> Error {
    Error::Damaged(format!("it lacks {what}"))
}

pub(crate) fn encode(Batch { header, rows }: &Batch) -> Result<Vec<u8>, Error> {
    let facts = [
        ("store_version", VERSION.to_string()),
        ("id", header.id.to_string()),
        ("time", header.time.to_string()),
        ("seconds", header.seconds.to_string()),
        ("host", header.host.clone()),
        ("lost", header.lost.to_string()),
    ];
    let facts = facts.map(|(key, value)| KeyValue::new(format!("plumb.{key}"), value));
    let tags = header.tags.iter();
    let tags =
        tags.map(|(name, value)| KeyValue::new(format!("{TAG_PREFIX}{name}"), value.clone()));
    let properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(COMPRESSION_LEVEL)?))
        .set_key_value_metadata(Some(facts.into_iter().chain(tags).collect()))
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true)
        .set_column_dictionary_enabled("stack_id".into(), false)
        .build();
    let schema = Arc::new(parse_message_type(SCHEMA)?);
    let mut file = SerializedFileWriter::new(Vec::new(), schema, Arc::new(properties))?;
    write_columns(header, Columns { rows, group: file.next_row_group()? })?;
    Ok(file.into_inner()?)
}

fn write_columns(header: &Header, mut out: Columns<'_, '_>) -> Result<(), Error> {
    out.one::<Int64Type>(|_| i64::from(header.time) * 1000)?;
    out.one::<Int32Type>(|_| header.seconds.cast_signed())?;
    out.one::<ByteArrayType>(|_| header.host.as_str().into())?;
    out.list::<ByteArrayType, _>(|_| header.tags.keys().map(|name| name.as_str().into()))?;
    out.list::<ByteArrayType, _>(|_| header.tags.values().map(|value| value.as_str().into()))?;
    out.one::<ByteArrayType>(|row| (&*row.cgroup).into())?;
    out.one::<Int64Type>(|row| row.samples.cast_signed())?;
    out.one::<Int64Type>(|row| row.period.cast_signed())?;
    out.one::<Int64Type>(|row| row.stack.id.cast_signed())?;
    out.one::<ByteArrayType>(|row| row.stack.event.as_str().into())?;
    out.one::<ByteArrayType>(|row| row.stack.unit().into())?;
    out.one::<ByteArrayType>(|row| row.stack.process.as_str().into())?;
    out.one::<ByteArrayType>(|row| row.stack.end_name().into())?;
    out.list::<ByteArrayType, _>(|row| row.stack.frames.iter().map(|it| (&*it.function).into()))?;
    out.list::<ByteArrayType, _>(|row| row.stack.frames.iter().map(|it| (&*it.object).into()))?;
    out.list::<BoolType, _>(|row| row.stack.frames.iter().map(|it| it.is_kernel))?;
    out.group.close()?;
    Ok(())
}

/// They are written in the schema's order.
struct Columns<'a, 'w> {
    rows: &'a [Row],
    group: SerializedRowGroupWriter<'w, Vec<u8>>,
}

impl<'a> Columns<'a, '_> {
    fn one<T: DataType>(&mut self, value: impl Fn(&Row) -> T::T) -> Result<(), Error> {
        self.list::<T, _>(|row| [value(row)].into_iter())
    }

    fn list<T: DataType, I: Iterator<Item = T::T>>(
        &mut self,
        values_of: impl Fn(&'a Row) -> I,
    ) -> Result<(), Error> {
        let mut column = self.group.next_column()?.ok_or_else(|| lacks("a column"))?;
        for rows in self.rows.chunks(256) {
            let (mut values, mut is_there, mut goes_on) = (Vec::new(), Vec::new(), Vec::new());
            for row in rows {
                let first = values.len();
                values.extend(values_of(row));
                let count = values.len() - first;
                // An empty list has levels too.
                is_there.extend(std::iter::repeat_n(i16::from(count > 0), count.max(1)));
                goes_on.extend((0..count.max(1)).map(|at| i16::from(at > 0)));
            }
            column.typed::<T>().write_batch(&values, Some(&is_there), Some(&goes_on))?;
        }
        Ok(column.close()?)
    }
}

pub(crate) struct File {
    pub header: Header,
    reader: SerializedFileReader<bytes::Bytes>,
}

impl File {
    pub fn new(bytes: Vec<u8>) -> Result<Self, Error> {
        let reader = SerializedFileReader::new(bytes::Bytes::from(bytes))?;
        let facts = reader.metadata().file_metadata().key_value_metadata();
        let facts = facts.into_iter().flatten();
        let facts = facts.map(|fact| (&*fact.key, fact.value.as_deref().unwrap_or_default()));
        fn fact<'a, T: std::str::FromStr>(
            mut facts: impl Iterator<Item = (&'a str, &'a str)>,
            key: &str,
        ) -> Result<T, Error> {
            let found = facts.find(|(name, _)| *name == key);
            found.and_then(|(_, value)| value.parse().ok()).ok_or_else(|| lacks(key))
        }
        let version = fact(facts.clone(), "plumb.store_version")?;
        if version > VERSION {
            return Err(Error::LaterVersion(version));
        }
        let tag = |(key, value): (&str, &str)| {
            Some((key.strip_prefix(TAG_PREFIX)?.to_owned(), value.to_owned()))
        };
        let header = Header {
            id: fact(facts.clone(), "plumb.id")?,
            time: fact(facts.clone(), "plumb.time")?,
            seconds: fact(facts.clone(), "plumb.seconds")?,
            host: fact(facts.clone(), "plumb.host")?,
            lost: fact(facts.clone(), "plumb.lost")?,
            tags: facts.filter_map(tag).collect(),
        };
        Ok(Self { header, reader })
    }

    /// Stacks take nearly all the time, so those that are `known` are not read.
    pub fn rows(&self, known: impl Fn(u64) -> Option<Arc<Stack>>) -> Result<Vec<Row>, Error> {
        let mut rows = Vec::new();
        for group in 0..self.reader.num_row_groups() {
            let group = Group(self.reader.get_row_group(group)?);
            let ids = group.all::<Int64Type>("stack_id")?;
            let stacks: Vec<_> = ids.iter().map(|id| known(id.cast_unsigned())).collect();
            let unknown: Vec<usize> = (0..ids.len()).filter(|at| stacks[*at].is_none()).collect();
            let mut new = group.stacks(&unknown, &ids)?.into_iter();
            let (samples, periods) =
                (group.all::<Int64Type>("samples")?, group.all::<Int64Type>("period")?);
            let (cgroups, mut cgroup) = (group.all::<ByteArrayType>("cgroup")?, Arc::from(""));
            for (((stack, name), samples), period) in
                stacks.into_iter().zip(cgroups).zip(samples).zip(periods)
            {
                if name.data() != str::as_bytes(&cgroup) {
                    cgroup = text(&name);
                }
                rows.push(Row {
                    stack: stack.or_else(|| new.next()).ok_or_else(|| lacks("a stack"))?,
                    cgroup: Arc::clone(&cgroup),
                    samples: samples.cast_unsigned(),
                    period: period.cast_unsigned(),
                });
            }
        }
        Ok(rows)
    }
}

fn text<T: for<'a> From<&'a str>>(bytes: &ByteArray) -> T {
    T::from(&String::from_utf8_lossy(bytes.data()))
}

struct Group<'a>(Box<dyn RowGroupReader + 'a>);

impl Group<'_> {
    fn column<T: DataType>(&self, path: &str) -> Result<ColumnReaderImpl<T>, Error> {
        let columns = self.0.metadata().columns();
        let found = columns.iter().position(|column| {
            column.column_path().parts().iter().map(String::as_str).eq(path.split('.'))
        });
        let reader = self.0.get_column_reader(found.ok_or_else(|| lacks(path))?)?;
        T::get_column_reader(reader).ok_or_else(|| lacks(path))
    }

    fn all<T: DataType>(&self, path: &str) -> Result<Vec<T::T>, Error> {
        let (count, mut values) = (self.0.metadata().num_rows() as usize, Vec::new());
        self.column::<T>(path)?.read_records(count, None, None, &mut values)?;
        if values.len() == count { Ok(values) } else { Err(lacks("some rows")) }
    }

    /// The values of each of `rows`, which are in order.
    fn some<T: DataType>(&self, path: &str, rows: &[usize]) -> Result<Vec<Vec<T::T>>, Error> {
        let (mut column, mut next) = (self.column::<T>(path)?, 0);
        let read = |row: &usize| {
            let (mut values, levels) = (Vec::new(), (&mut Vec::new(), &mut Vec::new()));
            column.skip_records(row - std::mem::replace(&mut next, row + 1))?;
            column.read_records(1, Some(levels.0), Some(levels.1), &mut values)?;
            Ok(values)
        };
        rows.iter().map(read).collect()
    }

    fn stacks(&self, rows: &[usize], ids: &[i64]) -> Result<Vec<Arc<Stack>>, Error> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let all = |path| self.all::<ByteArrayType>(path);
        let texts = [all("event")?, all("unit")?, all("process")?, all("stack_end")?];
        let functions = self.some::<ByteArrayType>("stack.list.element.function", rows)?;
        let objects = self.some::<ByteArrayType>("stack.list.element.object", rows)?;
        let modes = self.some::<BoolType>("stack.list.element.kernel", rows)?;
        let stack = |(at, row): (usize, &usize)| {
            let frames = functions[at].iter().zip(&objects[at]).zip(&modes[at]);
            let frames = frames.map(|((function, object), &is_kernel)| Frame {
                function: text(function),
                object: text(object),
                is_kernel,
            });
            let texts = texts.each_ref().map(|column| text(&column[*row]));
            Arc::new(Stack::stored(ids[*row].cast_unsigned(), texts, frames.collect()))
        };
        Ok(rows.iter().enumerate().map(stack).collect())
    }
}
