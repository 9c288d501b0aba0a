//! Text files, vocabularies and the reader, for `davy.data`.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use davy_core::{Error, Result, error};
use davy_io::text::{
    Column, Encoded, ReaderOptions, Row, TextFile, TextFormat, TextReader, Tokenizer, Vocabulary,
    interruptible,
};
use pyo3::prelude::*;

use crate::errors::{about, guarded};
use crate::parse::Items;
use crate::queue::PyEpoch;
use crate::tensor::Handle;

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<PyTextFile>()?;
    module.add_class::<PyRows>()?;
    module.add_class::<PyVocabulary>()?;
    module.add_class::<PyTextReader>()
}

/// Works on a file without the GIL, and answers Ctrl-C meanwhile.
fn on_file<R: Send>(py: Python, path: &Path, work: impl FnOnce() -> Result<R> + Send) -> PyResult<R> {
    let check = || Python::try_attach(|py| py.check_signals()).unwrap_or(Ok(())).map_err(Error::external);
    guarded(|| {
        py.detach(|| davy_core::host::assisting(|| interruptible(check, work)))
            .map_err(|error| about(path, error))
    })
}

fn column(given: Option<Bound<PyAny>>) -> PyResult<Option<Column>> {
    let convert = |given: Bound<PyAny>| match given.extract() {
        Ok(name) => Ok(Column::Name(name)),
        Err(_) => given.extract().map(Column::Index),
    };
    given.map(convert).transpose()
}

/// A line and its label.
type Doubt = (u64, String);

#[pyclass(frozen, name = "_TextFile", module = "davy._C")]
struct PyTextFile(TextFile);

#[pymethods]
impl PyTextFile {
    #[new]
    fn new(
        py: Python,
        path: PathBuf,
        text: Option<Bound<PyAny>>,
        label: Option<Bound<PyAny>>,
        header: Option<bool>,
        separator: Option<char>,
        quoting: Option<bool>,
        encoding: String,
    ) -> PyResult<Self> {
        let mut format = TextFormat::default();
        (format.text, format.label, format.header) = (column(text)?, column(label)?, header);
        (format.separator, format.quoting, format.encoding) = (separator, quoting, Some(encoding));
        on_file(py, &path, || TextFile::open(&path, &format)).map(PyTextFile)
    }

    fn rows(&self, py: Python) -> PyResult<PyRows> {
        let rows = on_file(py, self.0.path(), || self.0.rows())?;
        Ok(PyRows {
            path: self.0.path().into(),
            rows: Mutex::new(Box::new(rows)),
            process: std::process::id(),
        })
    }

    fn count(&self, py: Python) -> PyResult<usize> {
        on_file(py, self.0.path(), || self.0.rows()?.map(|row| row.map(|_| 1)).sum())
    }

    fn summary(&self, py: Python) -> PyResult<(usize, Vec<String>, Option<Doubt>)> {
        let summary = on_file(py, self.0.path(), || self.0.summary())?;
        Ok((summary.rows, summary.classes, summary.doubtful.into_iter().next()))
    }
}

#[pyclass(frozen, name = "_Rows", module = "davy._C")]
struct PyRows {
    path: PathBuf,
    rows: Mutex<Box<dyn Iterator<Item = Result<Row>> + Send>>,
    /// A forked child shares the position in the file, and would take rows from its parent.
    process: u32,
}

#[pymethods]
impl PyRows {
    /// The next few rows, as reading them singly would be mostly the cost of the calls.
    fn some(&self, py: Python) -> PyResult<Vec<(String, String)>> {
        on_file(py, &self.path, || {
            let rows = self.rows.try_lock().ok().filter(|_| self.process == std::process::id());
            let mut rows =
                rows.ok_or_else(|| error!(Runtime, "another process or thread is reading these rows"))?;
            rows.by_ref().take(64).map(|row| row.map(|row| (row.text, row.label))).collect()
        })
    }
}

fn tokenizer((lowercase, split_punctuation): (bool, bool)) -> Tokenizer {
    let mut tokenizer = Tokenizer::default();
    (tokenizer.lowercase, tokenizer.split_punctuation) = (lowercase, split_punctuation);
    tokenizer
}

#[pyclass(frozen, name = "_Vocabulary", module = "davy._C")]
struct PyVocabulary(Arc<Vocabulary>);

#[pymethods]
impl PyVocabulary {
    #[new]
    fn new(words: Items<String>, settings: (bool, bool)) -> Self {
        PyVocabulary(Vocabulary::new(words.0, tokenizer(settings)).into())
    }

    #[staticmethod]
    fn build(
        py: Python,
        file: &PyTextFile,
        settings: (bool, bool),
        min_count: usize,
        max_size: Option<usize>,
    ) -> PyResult<Self> {
        let build = || Vocabulary::build(&file.0, tokenizer(settings), min_count, max_size);
        Ok(PyVocabulary(on_file(py, file.0.path(), build)?.into()))
    }

    #[staticmethod]
    fn load(py: Python, path: PathBuf) -> PyResult<Self> {
        Ok(PyVocabulary(on_file(py, &path, || Vocabulary::load(&path))?.into()))
    }

    fn save(&self, py: Python, path: PathBuf) -> PyResult<()> {
        on_file(py, &path, || self.0.save(&path))
    }

    fn size(&self) -> usize {
        self.0.words().len()
    }

    fn words(&self) -> Vec<String> {
        self.0.words().to_vec()
    }

    fn settings(&self) -> (bool, bool) {
        (self.0.tokenizer().lowercase, self.0.tokenizer().split_punctuation)
    }

    fn id(&self, word: &str) -> Option<i64> {
        self.0.id(word)
    }

    fn tokenize(&self, text: &str) -> Vec<String> {
        let mut words = Vec::new();
        self.0.tokenizer().split(text, |word| words.push(word.to_owned()));
        words
    }

    fn encode(&self, text: &str) -> Vec<i64> {
        self.0.encode(text)
    }

    fn encode_batch(&self, texts: Vec<String>, max_length: Option<usize>) -> PyResult<(Handle, Handle)> {
        let cut = |text| self.0.encode(text).into_iter().take(max_length.unwrap_or(usize::MAX)).collect();
        guarded(|| {
            let [ids, offsets, _] = Encoded::of(texts.iter().map(|text| (cut(text), 0))).tensors()?;
            Ok((Handle(ids), Handle(offsets)))
        })
    }
}

#[pyclass(frozen, name = "_TextReader", module = "davy._C")]
struct PyTextReader(TextReader, PathBuf);

#[pymethods]
impl PyTextReader {
    #[new]
    fn new(
        file: &PyTextFile,
        vocabulary: &PyVocabulary,
        classes: Vec<String>,
        batch_size: usize,
        shuffle: bool,
        seed: u64,
        shuffle_buffer: usize,
        drop_last: bool,
        max_length: Option<usize>,
        lanes: usize,
    ) -> PyResult<Self> {
        let mut options = ReaderOptions::default();
        (options.batch_size, options.drop_last, options.max_length) = (batch_size, drop_last, max_length);
        (options.shuffle, options.seed, options.shuffle_buffer) = (shuffle, seed, shuffle_buffer);
        options.lanes = lanes;
        let reader =
            guarded(|| Ok(TextReader::new(file.0.clone(), vocabulary.0.clone(), &classes, options)?))?;
        Ok(PyTextReader(reader, file.0.path().into()))
    }

    fn start(&self, py: Python, to: &PyEpoch, epoch: u64, skip: usize) -> PyResult<()> {
        on_file(py, &self.1, || self.0.start(to.0.clone(), epoch, skip))
    }
}
