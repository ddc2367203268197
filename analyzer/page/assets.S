/* The page's style and scripts, as C strings. */
    .section .rodata

    .globl gputrace_page_style
gputrace_page_style:
    .incbin "analyzer/page/assets/page.css"
    .byte 0

    .globl gputrace_page_script
gputrace_page_script:
    .incbin "analyzer/page/assets/elements.js"
    .incbin "analyzer/page/assets/inspector.js"
    .incbin "analyzer/page/assets/diagram.js"
    .incbin "analyzer/page/assets/path.js"
    .incbin "analyzer/page/assets/flame.js"
    .incbin "analyzer/page/assets/charts.js"
    .incbin "analyzer/page/assets/lanes.js"
    .incbin "analyzer/page/assets/ranks.js"
    .incbin "analyzer/page/assets/page.js"
    .byte 0

    .section .note.GNU-stack, "", %progbits
