"""Italian words for agreement puzzles.

A frame lists subjects, first attractors, predicates and second attractors. No noun is in two slots.
"""

from . import frame

FRAMES = (
    frame(
        "chiave:f, combinazione:f, codice, tessera",
        "di armadio, di cassaforte/casseforti:f, di schedario",
        "è sparito*, è stato* rubato* ieri, non funziona/funzionano più, è al sicuro",
        "di ufficio, di negozio, di magazzino",
    ),
    frame(
        "fotografia, dipinto, disegno, schizzo",
        "di ponte, di torre:f, di fontana",
        "è stato* venduto* all'asta, è esposto* al primo piano, sembra/sembrano molto antico*, ha perso colore",
        "accanto a castello, accanto a palazzo, accanto a chiesa",
    ),
    frame(
        "rapporto, articolo, studio, ricerca",
        "su effetto, su rischio, su costo",
        "è piuttosto lungo*, è uscito* da poco, contiene/contengono molti errori, ha fatto scalpore",
        "di farmaco/farmaci, di vaccino, di terapia",
    ),
    frame(
        "avvocato, segretaria, assistente, contabile",
        "di proprietario, di direttore, di gestore",
        "ha dato le dimissioni, aspetta/aspettano fuori, arriva/arrivano domani, è stato* interrogato* lunedì",
        "di fabbrica, di albergo, di ristorante",
    ),
    frame(
        "strada, sentiero, pista, mulattiera",
        "per villaggio, per fattoria, per rifugio",
        "è chiuso*, è franato* di nuovo, ha bisogno di manutenzione, è diventato* pericoloso*",
        "oltre collina, oltre fiume, oltre bosco",
    ),
    frame(
        "scatola, cassa, pacco, baule",
        "con costume, con maschera, con parrucca",
        "pesa/pesano pochissimo, è ancora sigillato*, è stato* consegnato* stamattina, è andato* perso*",
        "per burattino, per bambola, per manichino",
    ),
    frame(
        "lettera, messaggio, cartolina, telegramma/telegrammi:m",
        "di amico/amici, di cugina, di zio/zii",
        "è appena arrivato*, non ha avuto risposta, porta/portano buone notizie, ha commosso tutti",
        "di sposa, di cantante, di pittore",
    ),
    frame(
        "dibattito, discussione:f, riunione:f, incontro",
        "su progetto, su appalto, su contratto",
        "è stato* rinviato*, comincia/cominciano a mezzogiorno, è durato* tre ore, è aperto* a tutti",
        "per stadio, per aeroporto, per ospedale",
    ),
    frame(
        "maestro, allenatore, istruttore, professoressa",
        "di figlio, di nipote, di sorella",
        "ha molta pazienza, parla/parlano tre lingue, è andato* in pensione, abita/abitano qui vicino",
        "di medico/medici, di giudice, di banchiere",
    ),
    frame(
        "rumore, ronzio/ronzii, vibrazione:f, fischio",
        "di motore, di pompa, di generatore",
        "è cessato*, sta/stanno aumentando, si sente/sentono appena, disturba/disturbano i passeggeri",
        "di nave:f, di traghetto, di aliscafo",
    ),
    frame(
        "guida, manuale, opuscolo, libretto",
        "per stampante:f, per proiettore, per fotocopiatrice:f",
        "è ormai superato*, spiega/spiegano tutto, è stato* tradotto* male, è in ristampa",
        "di biblioteca, di aula, di laboratorio",
    ),
    frame(
        "recensione:f, riassunto, traduzione:f, adattamento",
        "di romanzo, di racconto, di poesia",
        "ha vinto un premio, è davvero ottimo*, merita/meritano attenzione, è piaciuto* molto",
        "di antologia, di rivista, di volume",
    ),
    frame(
        "muro, recinto, siepe:f, staccionata",
        "attorno a giardino, attorno a orto, attorno a cortile",
        "è troppo basso*, ha subito dei danni, copre/coprono la vista, ha resistito al vento",
        "di scuola, di convento, di museo",
    ),
)
