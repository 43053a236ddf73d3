"""Italian words for causative puzzles. Each verb takes `si` when intransitive, and is given as a participle."""

from . import Change, domain, entries

INTENTS = entries("volontariamente, deliberatamente, di proposito, intenzionalmente")

_OPENING = Change("aperto", "chiuso", "aperto", "di colpo"), Change("chiuso", "aperto", "chiuso", "all'improvviso")
_FILLING = Change("riempito", "vuoto", "pieno", "in fretta"), Change("svuotato", "pieno", "vuoto", "a poco a poco")
_HEATING = Change("scaldato", "freddo", "caldo", "rapidamente"), Change("raffreddato", "caldo", "freddo", "lentamente")
_SOAKING = Change("asciugato", "bagnato", "asciutto", "in fretta"), Change("bagnato", "asciutto", "bagnato", "subito")
_SOFTENING = Change("ammorbidito", "duro", "morbido", "pian piano"), Change("indurito", "morbido", "duro", "col tempo")
_TIGHTENING = Change("teso", "allentato", "teso", "di colpo"), Change("allentato", "teso", "allentato", "pian piano")
_BENDING = Change("piegato", "dritto", "piegato", "di colpo"), Change("raddrizzato", "piegato", "dritto", "lentamente")
_BREAK = Change("rotto", "intatto", "rotto", "all'improvviso")
_SOIL = Change("sporcato", "pulito", "sporco", "subito")

DOMAINS = (
    domain(
        "farmacista:m, barista:m, chimico, cameriere",
        "barattolo, bottiglia, flacone, contenitore, ampolla",
        *_OPENING,
        *_FILLING,
        *_HEATING,
        _BREAK,
    ),
    domain(
        "custode, inquilino, guardiano, ospite",
        "porta, finestra, cancello, persiana, sportello",
        *_OPENING,
        _BREAK,
        _SOIL,
        *_SOAKING,
    ),
    domain(
        "cuoco, ristoratore, locandiere, oste",
        "zuppa, salsa, sugo, crema, minestra",
        *_HEATING,
        Change("addensato", "liquido", "denso", "a poco a poco"),
        Change("cotto", "crudo", "cotto", "lentamente"),
        Change("insaporito", "insipido", "saporito", "pian piano"),
    ),
    domain(
        "pasticciere, fornaio, apprendista:m, gelataio",
        "burro, cioccolato, formaggio, caramello, glassa",
        Change("sciolto", "solido", "sciolto", "lentamente"),
        *_HEATING,
        _SOIL,
        Change("rovinato", "buono", "rovinato", "in fretta"),
    ),
    domain(
        "marinaio, alpinista:m, contadino, pescatore",
        "corda, fune:f, cinghia, cavo, spago",
        *_TIGHTENING,
        _BREAK,
        *_SOAKING,
        _SOIL,
    ),
    domain(
        "sarto, tappezziere, stilista:m, attore",
        "camicia, lenzuolo, sciarpa, tenda, tovaglia",
        *_SOAKING,
        Change("strappato", "intatto", "strappato", "di colpo"),
        Change("sgualcito", "liscio", "sgualcito", "subito"),
        _SOIL,
    ),
    domain(
        "fabbro, idraulico, meccanico, operaio",
        "filo, asta, tubo, lama, sbarra",
        *_BENDING,
        *_HEATING,
        _BREAK,
        Change("ossidato", "lucido", "ossidato", "col tempo"),
    ),
    domain(
        "vasaio, scultore, artigiano, restauratore",
        "argilla, creta, stucco, impasto, pasta",
        *_SOFTENING,
        *_HEATING,
        Change("seccato", "umido", "secco", "a poco a poco"),
        _SOIL,
    ),
)
