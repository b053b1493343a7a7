/* In a small build a panic aborts and no thread is cancelled, so no unwind table is read. */
SECTIONS {
    /DISCARD/ : {
        *.rcgu.o(.eh_frame .gcc_except_table .gcc_except_table.*)
        *.rlib:*(.eh_frame)
        *libc.a:*(.eh_frame)
    }
} INSERT AFTER .text;
