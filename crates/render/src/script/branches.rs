//! The fields that tell of branches: those that the hardware remembered, and those of a decoded trace.

use plumb_model::trace::{DECODED_BY_PLUMB, SYNTHESIZED_PMU, Transfer, TransferKind};
use plumb_model::{Cursor, Sample};
use plumb_pipeline::{AddressNames, Frame, Item};
use plumb_symbols::{KnownObjects, Objects};

use super::fields::{Field, Fields};
use crate::digits::{decimal, hex, left_aligned};

const INDENT: usize = 4;
/// A deeper call is indented no further, or the text would grow as the square of the depth.
const DEEPEST_INDENT: u16 = 256;

pub(super) struct BranchTexts<'a> {
    objects: KnownObjects<'a>,
    names: AddressNames<'a>,
}

impl<'a> BranchTexts<'a> {
    pub fn new(objects: &'a Objects) -> Self {
        Self { objects: KnownObjects::new(objects), names: AddressNames::new(objects) }
    }

    /// In the first of the three forms that is among the fields.
    pub fn write_stack(
        &mut self,
        out: &mut Vec<u8>,
        item: &Item<'_>,
        sample: &Sample<'_>,
        fields: Fields,
    ) {
        let forms = [Field::Branches, Field::BranchSymbols, Field::BranchOffsets];
        let Some((branches, form)) =
            sample.branches.zip(forms.into_iter().find(|form| fields.has(*form)))
        else {
            return;
        };
        for branch in branches.iter() {
            out.extend((form != Field::BranchSymbols).then_some(b' '));
            for address in [branch.from, branch.to] {
                self.write_address(out, item, address, form, fields.has(Field::Object));
                out.push(b'/');
            }
            let mark = |is_set: bool, letter| if is_set { letter } else { b'-' };
            let prediction = if branch.predicted { b'P' } else { mark(branch.mispredicted, b'M') };
            out.extend([
                prediction,
                b'/',
                mark(branch.in_transaction, b'X'),
                b'/',
                mark(branch.aborted, b'A'),
                b'/',
            ]);
            decimal(out, branch.cycles, 0, b' ');
            out.push(b'/');
            out.extend_from_slice(branch.kind_name().as_bytes());
            out.push(b' ');
        }
    }

    fn write_address(
        &mut self,
        out: &mut Vec<u8>,
        item: &Item<'_>,
        address: u64,
        form: Field,
        has_object: bool,
    ) {
        let frame = || Frame::anywhere(item.task, address);
        let number = match form {
            Field::BranchSymbols => {
                let symbol = self.names.of(frame());
                out.extend_from_slice(symbol.map_or("[unknown]", |(name, _)| name).as_bytes());
                out.extend(symbol.map(|_| b'+'));
                symbol.map(|(_, offset)| *offset)
            }
            Field::BranchOffsets => Some(self.offset_of(item, address)),
            _ => Some(address),
        };
        if let Some(number) = number {
            out.extend_from_slice(b"0x");
            hex(out, number, 0);
        }
        if has_object {
            out.extend([b"(", self.objects.get(frame().object).name.as_bytes(), b")"].concat());
        }
    }

    /// Within its file, except in a program that is always loaded at the same address.
    fn offset_of(&mut self, item: &Item<'_>, address: u64) -> u64 {
        let frame = Frame::anywhere(item.task, address);
        let Some(mapping) = item.task.space(frame.mode).and_then(|space| space.find(address))
        else {
            return address;
        };
        let object = self.objects.get(frame.object);
        match object.image().and_then(|image| image.address_of(frame.address)) {
            _ if object.is_in_kernel() => address - mapping.start,
            Some(linked) if linked == address => address,
            _ => frame.address,
        }
    }

    /// The function that a branch enters or leaves, indented by its depth.
    pub fn write_call(
        &mut self,
        out: &mut Vec<u8>,
        item: &Item<'_>,
        sample: &Sample<'_>,
        fields: Fields,
    ) {
        let Some(Transfer { kind, depth, .. }) = transfer_of(item, sample) else { return };
        if fields.has(Field::Object) && !fields.has(Field::Ip) {
            let object = self.objects.get(Frame::anywhere(item.task, sample.ip).object);
            out.extend([b"(", object.name.as_bytes(), b")\t"].concat());
        }
        let enters = kind.enters() || kind == TransferKind::TraceStart;
        let address = if enters { sample.data_address.unwrap_or(0) } else { sample.ip };
        let start = out.len();
        out.resize(start + INDENT * usize::from(depth.min(DEEPEST_INDENT)), b' ');
        match self.names.of(Frame::anywhere(item.task, address)) {
            Some((name, _)) => out.extend_from_slice(name.as_bytes()),
            None if address == 0 => {}
            None => hex(out, address, 16),
        }
        out.resize(start + (out.len() - start).max(1).next_multiple_of(32), b' ');
    }
}

fn transfer_of(item: &Item<'_>, sample: &Sample<'_>) -> Option<Transfer> {
    (item.attr().config2 == DECODED_BY_PLUMB)
        .then(|| Transfer::decode(sample.raw_data, item.raw.endian))?
}

pub(super) fn write_flags(out: &mut Vec<u8>, item: &Item<'_>, sample: &Sample<'_>) {
    const WIDTH: usize = 24;
    let (end, kind) = match transfer_of(item, sample) {
        None => ("", ""),
        Some(Transfer { ends_trace: true, kind: TransferKind::Jump, .. }) => ("tr end", ""),
        Some(Transfer { ends_trace, kind, .. }) => {
            (if ends_trace { "tr end  " } else { "" }, kind.name())
        }
    };
    let start = out.len();
    ["  ", end, kind].iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
    out.resize(start + WIDTH, b' ');
}

pub(super) fn write_ptwrite(out: &mut Vec<u8>, item: &Item<'_>, sample: &Sample<'_>) {
    let mut fields = Cursor::new(sample.raw_data, item.raw.endian);
    if let (SYNTHESIZED_PMU, 0, Ok(flags), Ok(payload)) =
        (item.attr().pmu, item.attr().config, fields.u32(), fields.u64())
    {
        let text = format!(" IP: {} payload: {} ", flags & 1, crate::record::c_hex(payload));
        left_aligned(out, text.as_bytes(), 34);
    }
}
