//! The text of frames. Each distinct frame is looked up and formatted once.

use std::ops::Range;

use hashbrown::HashMap;
use plumb_analysis::{Detail, Site};
use plumb_model::StackEnd;
use plumb_pipeline::{Filter, Frame, Inlines};
use plumb_symbols::{KnownObjects, ObjectId, Objects};

use super::fields::{Field, Fields};
use crate::digits::hex;

/// Past this many bytes of text the cache starts afresh, so that an endless pipe stays bounded.
const MAX_TEXT: usize = 256 << 20;

/// Where a frame is printed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    /// As lines of its own, with its address.
    InStack,
    /// After an address on the sample's line.
    OnLine,
    /// The same, for an address of data, which has no source line.
    Data,
}

/// The frames of events that have the same fields.
pub(super) struct FrameTexts<'a> {
    objects: KnownObjects<'a>,
    pub fields: Fields,
    inlines: Inlines,
    text: Vec<u8>,
    /// One for each [`Form`].
    spans: [HashMap<Frame, Range<u32>>; 3],
    accepted: HashMap<Frame, bool>,
}

impl<'a> FrameTexts<'a> {
    pub fn new(objects: &'a Objects, fields: Fields, inlines: Inlines) -> Self {
        let (text, spans, accepted) = Default::default();
        Self { objects: KnownObjects::new(objects), fields, inlines, text, spans, accepted }
    }

    pub fn is_accepted(&mut self, frame: Frame, filter: &Filter) -> bool {
        let objects = &mut self.objects;
        *self
            .accepted
            .entry(frame)
            .or_insert_with(|| filter.accepts_code(objects.get(frame.object), frame.address))
    }

    /// `ip`, unless that only stands for a place in another tool's file.
    #[inline]
    pub fn address_of(&mut self, leaf: Frame, ip: u64) -> u64 {
        let object = self.objects.get(leaf.object);
        if object.is_imported() { object.written_address(leaf.address) } else { ip }
    }

    #[inline]
    pub fn write(&mut self, out: &mut Vec<u8>, frame: Frame, form: Form) {
        if frame.object == ObjectId::UNKNOWN {
            // Broken frame pointers give endless distinct addresses, which are not worth keeping.
            return self.write_unknown(out, frame.address, "[unknown]", form);
        }
        match self.spans[form as usize].get(&frame) {
            Some(span) => out.extend_from_slice(&self.text[span.start as usize..span.end as usize]),
            None => self.write_new(out, frame, form),
        }
    }

    /// Marks a stack that is known to lack callers.
    pub fn write_end(&self, out: &mut Vec<u8>, end: StackEnd) {
        if let Some((marker, label)) = end.marker().zip(end.label()) {
            self.write_unknown(out, marker, label, Form::InStack);
        }
    }

    #[inline]
    fn write_unknown(&self, out: &mut Vec<u8>, address: u64, name: &str, form: Form) {
        if form == Form::InStack {
            out.push(b'\t');
            hex(out, address, 16);
        }
        if self.fields.has(Field::Symbol) {
            out.push(b' ');
            out.extend_from_slice(name.as_bytes());
        }
        if self.fields.has(Field::Object) {
            out.extend_from_slice(b" ([unknown])");
        }
        if form == Form::InStack {
            out.push(b'\n');
        }
    }

    #[cold]
    fn write_new(&mut self, out: &mut Vec<u8>, frame: Frame, form: Form) {
        let object = self.objects.get(frame.object);
        let lines = self.fields.has(Field::SourceLine) && form != Form::Data;
        let mut sites = Vec::new();
        let whole = match form {
            _ if !lines && !self.fields.has(Field::Symbol) => Site::unnamed(object, &frame),
            Form::InStack => {
                Site::resolve(object, &frame, Detail { inlines: self.inlines, lines }, &mut sites)
            }
            Form::OnLine | Form::Data => {
                Site::resolve(object, &frame, Detail { inlines: Inlines::None, lines }, &mut sites)
            }
        };
        if sites.is_empty() {
            sites.push(whole);
        }
        let start = out.len();
        sites.iter().for_each(|site| self.write_site(out, site, form, lines));

        if self.text.len() > MAX_TEXT {
            self.text.clear();
            self.spans.iter_mut().for_each(HashMap::clear);
        }
        let kept_at = self.text.len() as u32;
        self.text.extend_from_slice(&out[start..]);
        self.spans[form as usize].insert(frame, kept_at..self.text.len() as u32);
    }

    fn write_site(&self, out: &mut Vec<u8>, site: &Site, form: Form, lines: bool) {
        let put = |out: &mut Vec<u8>, parts: &[&str]| {
            parts.iter().for_each(|part| out.extend_from_slice(part.as_bytes()))
        };
        if form == Form::InStack {
            out.push(b'\t');
            hex(out, site.object.shown_address(site.address), 16);
        }
        if self.fields.has(Field::Symbol) {
            put(out, &[" ", site.function().map_or("[unknown]", |name| name)]);
            if let Some((_, offset)) =
                site.symbol.as_ref().filter(|_| self.fields.has(Field::SymbolOffset))
            {
                put(out, &["+0x"]);
                hex(out, *offset, 0);
            }
        }
        if self.fields.has(Field::Object) && site.inlined.is_none() {
            put(out, &[" (", &site.object.name, ")"]);
        }
        match &site.line {
            _ if !lines => {}
            Some(line) => put(out, &["\n  ", &line.to_string()]),
            None => put(
                out,
                &["\n  ", &format!("{}[{:x}]", site.object.short_name, site.written_address())],
            ),
        }
        put(
            out,
            &[
                if site.inlined.is_some() { " (inlined)" } else { "" },
                if form == Form::InStack { "\n" } else { "" },
            ],
        );
    }
}
